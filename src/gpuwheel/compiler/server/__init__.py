"""Receives the compiler calls of a build, and answers them.

The build system runs `launcher.py` in place of a compiler. The launcher sends its `Call` to the
run's `Coordinator`, which finds the cell's `Session` and has a `Dispatcher` work out the `Reply`.

Start with `dispatch.py`.
"""
