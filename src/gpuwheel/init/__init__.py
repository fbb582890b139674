"""Writes the first settings of a project, from what its files say.

It takes the project's folder and gives TOML text. `traits` reads the project, `draft` turns that
into settings, and `writing` adds them to a file.
"""
