"""Supplies the tools that a cell builds with: compilers, Python, torch and conda packages.

It takes the versions that a cell asks for, and gives a `Tool` for each. A tool knows its files, its
exact pins, and the variables and links that a build needs to use it. A `Toolchain` says where the
tools come from: `provisioned` downloads them, `system` finds them, and `msvc` adapts either one to
Windows. Start with `tools`, which defines both, and then read `store`, which keeps the downloads.
"""
