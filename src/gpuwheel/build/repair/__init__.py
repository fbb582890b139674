"""Makes a wheel's binaries load wherever it is installed."""
