"""Runs cicc and ptxas on the workers of a Dask cluster.

`open_cluster` takes a scheduler's address, and gives a `Cluster` whose workers the `Scheduler` can
use like more machines. A worker needs only Dask: it is sent the compiler and `agent.py`.

Start with `pool.py`, and then read `worker.py`.
"""
