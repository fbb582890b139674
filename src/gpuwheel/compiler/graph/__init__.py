"""The steps that make one object file, and how they run.

This package takes an understood compiler call, and gives the files that its steps write. A
`Recipe` lists the steps, a `Unit` runs each as soon as its inputs exist, and the `StepRunner`
executes one on this machine or on a worker.

Start with `unit.py`.
"""
