"""Turns the settings into the list of cells to build.

It takes `Settings` and what the project says about itself, and gives a `Plan`. It runs no compiler
and uses no network. Start with `plan.make_plan`, which calls `resolve` for each combination and
then `reduce`.
"""
