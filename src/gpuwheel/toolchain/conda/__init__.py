"""Installs packages from conda-forge, without conda.

It takes package specs, and gives a filled folder with an exact pin for each package. Start with
`install`. `packages` handles the packages and the environment file of a project.
"""
