"""The stored formats: the records of builds and test runs, and the catalogue of an index.

Records are JSON files in `ledger/` beside the wheels. Each is written once, and names its wheel
by sha256. Start with `recorded_wheel.py`, which takes the paths of wheels and gives each wheel
with its records. The fields of `BuildRecord`, `RunRecord` and `IndexEntry` are stored by name, so
renaming one changes a format.
"""
