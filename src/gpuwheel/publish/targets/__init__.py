"""The places that take wheels: an index, bare files, PyPI and GitHub releases.

Start with the `Target` protocol in `base.py`. Each value of `to` has a module of the same name,
whose `open_target` takes a [[publish]] table and gives a `Target`. A new kind of target is such a
module and an entry in `settings/target_kinds.py`.
"""
