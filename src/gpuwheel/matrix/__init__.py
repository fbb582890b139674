"""From settings to cells. Pure: no compiler, no network, no files."""
