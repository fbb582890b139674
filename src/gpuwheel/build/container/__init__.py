"""Cells that are built, or run commands, in a container."""
