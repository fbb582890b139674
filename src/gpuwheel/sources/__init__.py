"""Finding, fetching and copying a project."""
