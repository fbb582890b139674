"""A cell's compilers, Python and torch: fetched once, or found on the machine."""
