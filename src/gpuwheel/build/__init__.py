"""The build stage, which turns a planned cell into a checked wheel in the output folder.

It takes a `Run` (a project and a machine) and its cells, and gives an outcome for each cell. Start
with `cell`, which builds one: `cell_tools` gets its tools, `build_env` sets up its environment,
`backend` runs the project's own build, and `finish` repairs and labels the wheel. `matrix` builds
many cells at once, and `shell` and `tasks` run other commands in a cell's environment.
"""
