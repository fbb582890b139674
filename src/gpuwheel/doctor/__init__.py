"""The doctor: why a package fails in an environment, and which wheel would not."""
