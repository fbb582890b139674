"""Writes a CI workflow, and plans the jobs of one run of it.

It takes the settings and the cells. `jobs.py` divides the cells among jobs: start there.
`github/` turns the settings into a workflow for GitHub Actions, and another service would get a
folder beside it. `origin.py` finds the gpuwheel that the jobs must install. What a running job
reads from its service is in `gpuwheel.ci_service`, since lower layers need it too.
"""
