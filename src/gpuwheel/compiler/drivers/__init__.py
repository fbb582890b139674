"""Knows the command lines of gcc, nvcc and hipcc.

This package takes the words of a call, and gives its arguments and the `Recipe` of steps that make
its object file. It raises `NotUnderstood` for any flag whose effect is not known to be safe.

Start with `dialects.py`, which has one class for each compiler and uses the other modules.
"""
