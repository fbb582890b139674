"""Supplies the Python that a cell builds with.

It takes a Python version or an existing environment, and gives an `Interpreter` and a `Venv` to
build in. Start with `venv`. `interpreter` downloads a Python, `inspection` examines an existing
environment, and `borrowed` builds against that environment's Python and torch.
"""
