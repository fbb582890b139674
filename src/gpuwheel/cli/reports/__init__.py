"""Each module here takes the frozen report of one command, and shows it.

A function named `show_...` prints text, and one named `..._json` returns the object for --json.
Start with cache.py, which is a short example.
"""
