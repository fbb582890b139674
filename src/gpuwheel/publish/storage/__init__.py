"""Where an index or bare files are kept: in a folder, or on S3.

`location.py` takes a target's `url` and gives a `Storage`. Start with that protocol, in `base.py`.
"""
