"""Finds out why a failed build lacked a header, a module or a source file.

`build/diagnose.py` recognises the error, and asks here. Each function looks at the failed build's
own tree and tools, and returns advice that fits what it found, or "" if it found nothing.
"""
