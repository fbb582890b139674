"""Lets a build run to its end while only some of its files are compiled, for `build --part`.

A `Share` answers the other compiles with placeholders, and lists all of them. `divide` deals that
list to the parts.

Start with `share.py`.
"""
