"""Explains why an installed GPU package fails, and finds a wheel that would work.

This package takes an `Environment` and its installed packages, and gives a `PackageReport` for
each: diagnoses, with the commands that fix them. It never changes the environment.

Start at `examine.py`. It has `examined_package.py` read and import each package, and then asks
`files/`, `torch.py`, `loading.py`, `libraries.py`, `numpy.py` and `gpus.py` for the causes, and
last `unexplained.py`. `best_wheel.py` answers `doctor --index`.
"""
