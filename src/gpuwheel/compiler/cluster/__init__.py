"""Runs device steps on Dask workers."""
