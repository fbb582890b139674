"""Build GPU wheels for a whole matrix. The command line is the interface; these modules are internal."""
