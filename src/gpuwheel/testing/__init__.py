"""Installs each wheel in a new environment, and runs the suites."""
