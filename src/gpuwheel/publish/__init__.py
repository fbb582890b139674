"""Sends wheels that have passed to where users install them from.

It takes wheels with their records, and the [[publish]] tables. Read it in the order that it runs:
`assignment.py` decides which files each target takes, `gates.py` may refuse them, and `uploads.py`
compares them with what each target has and sends the rest. `missing.py` answers --missing before
a build, and `yank.py` yanks. `combined_plan.py` says which combined wheels a plan gives.
"""
