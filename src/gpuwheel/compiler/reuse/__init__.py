"""The ways in which a compile avoids work that was already done.

This package takes a `Unit` (one source file and its steps), and gives the compiled unit, with as
many results from the store as the `reuse` setting allows.

Start with `protocol.py`, which says what a way is and which rules it must keep. `ways.py` lists
the ways, and each has a module of its own. To add one, write its module and add it to `WAYS`.
"""
