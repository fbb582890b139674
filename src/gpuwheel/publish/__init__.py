"""Sends wheels that have passed to where users install them from."""
