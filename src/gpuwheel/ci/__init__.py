"""A workflow for GitHub Actions, and the jobs of one run of it. Pure: no network, no files."""
