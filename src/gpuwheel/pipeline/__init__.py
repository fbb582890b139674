"""The application: what each command does, between the command line and the stages.

Each command has a module here, whose function takes frozen options and returns a frozen report.
Nothing here prints: progress and warnings go to an `Emit` function (core/events.py).
Start with request/, which turns the options into settings and a plan, and then read build.py.
"""
