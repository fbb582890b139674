"""The settings: one typed model, and the loader that fills it."""
