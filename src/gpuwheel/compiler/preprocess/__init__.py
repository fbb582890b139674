"""Turns a source file into preprocessed text that is the same in every folder and on every machine.

This package takes one run of the preprocessor, and gives a `PreprocessedText` in which placeholders
stand for folders. It skips the run where an `IncludeManifest` proves that a stored text is still
right.

Start with `preprocessor.py`. `paths.py` explains the placeholders.
"""
