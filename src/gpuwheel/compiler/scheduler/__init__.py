"""Decides when and where each step runs, so that a build fills the cores but fits in memory.

The `Scheduler` takes a step's estimated `Cost`, and gives a `Slot` on a machine once one has room.
`machine.py` finds out how many cores and how much memory this process may use.

Start with `scheduler.py`.
"""
