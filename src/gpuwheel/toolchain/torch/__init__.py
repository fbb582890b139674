"""Downloads the torch that a cell builds against, and answers questions about other torches.

It takes a cell, and gives a `TorchInstall`. Start with `install`. `index` finds the package index
of a build, and `slim` avoids downloading NVIDIA's libraries.
"""
