"""Finds the NVIDIA libraries that a project needs, by reading its build scripts. Nothing is run.

Only what the build is sure to reach counts. A library behind an option could be a large download
for nothing, and its mere presence could turn a feature on. What is missed here makes the build
fail, and is then fetched by `build/remedies`. Start with `survey.py`.
"""
