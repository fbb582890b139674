"""Finds installed files that are not what their package's RECORD says, and how to repair them.

`records.py` compares the files and groups the faults into problems. `blame.py` tells whether a
problem is why an import failed, and `repairs.py` makes a diagnosis of it.
"""
