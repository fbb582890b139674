"""Runs a command on a fleet, which is several packages in one run.

packages.py finds out whether there is a fleet, and lists its packages. members.py gives each a
`Request` of its own, and needs.py orders those that need each other. Each command's module then
calls the stages that a single project goes through, and collects their reports in a `FleetReport`.
"""
