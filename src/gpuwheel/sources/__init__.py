"""Finds, fetches and copies the project to build.

It takes a SOURCE as the user typed it, and gives a private `Snapshot` and the `Project` facts that
can be read without running anything. Start with `location`, and then `fetch`.
"""
