"""Reads and writes wheels, and reads the binaries in them. It judges nothing and runs nothing.

This package takes a wheel file or an installed package, and gives a `Wheel`. Each of its `Binary`
files has a `Linkage` (its libraries and symbols) and the GPU code that it holds.

Start at `wheel.py`, and then read `binary.py`, which calls the reader of each file format: `elf`,
`pe`, `fatbin` and `hip`. `archive.py` and `metadata.py` write wheels.
"""
