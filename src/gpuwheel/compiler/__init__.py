"""Every compiler call of a build: split into steps, keyed by content, stored, and admitted to the machine."""
