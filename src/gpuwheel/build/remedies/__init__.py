"""Changes how a cell is built, where it is certain that the build cannot succeed otherwise.

A cell starts with what `build/needs` finds and what its last build learned (`start.py`). After each
failure, `failure.py` says whether one more remedy would help. Start with `remedies.py`.
"""
