"""The stored formats: the records of builds and tests beside the wheels, and the catalogue of an index."""
