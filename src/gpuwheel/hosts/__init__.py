"""The places where a command can run."""
