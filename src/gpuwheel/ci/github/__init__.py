"""The workflow for GitHub Actions.

It takes the settings, and gives the workflow as data (`workflow.py`) and as YAML (`text.py`).
Start with `workflow.py`. `ci github --check` compares the text byte for byte, so even a change in
the order of keys makes every user's workflow stale.
"""
