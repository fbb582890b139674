"""Makes one wheel of several labelled ones, which chooses its build when it is imported.

It takes recorded wheels, and gives combined wheels with their records. Start with wheelhouse.py,
which calls the rest. The code that goes into each wheel is wheels/loader.py.
"""
