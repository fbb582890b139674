"""Says where a build's time went.

It takes the build's events, and gives `Timings`, which are both the `timings` of `--json` and the
contents of the page that `--timings` writes.

Start with `figures.py`.
"""
