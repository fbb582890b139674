"""Makes a project build its GPU code where it would not by default, or else stops it early.

`files`, `cmake`, `meson` and `scripts` read the project, and `choice` picks among the switches that
they find. `watch` and `trial` show whether a build compiles GPU code. Nothing is turned on before
they have shown that it does not, so a project that needs no switch is built as it is.

Start with `search.SwitchSearch`, which joins these for one cell.
"""
