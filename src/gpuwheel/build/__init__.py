"""The build stage: from a planned cell to a checked wheel in the output folder."""
