"""Works out how far a build has got, and how long the rest may take.

It takes the build's events and the cells' logs, and gives a `BuildProgress` event every second.
Both reach this process from containers too. A total or a time with no basis is left out.

Start with `watch.py`.
"""
