"""Reading and writing wheels, and the binaries in them."""
