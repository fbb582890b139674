"""gpuwheel builds GPU wheels for a whole matrix of Pythons, torches and toolkits.

The command line, the settings and the JSON output are its interface, and these modules are
internal. Start reading at `cli`, which calls `pipeline`; docs/architecture.md has the map.
"""
