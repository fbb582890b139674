"""The first settings of a project, from what it says about itself."""
