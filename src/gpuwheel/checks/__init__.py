"""The rules by which a wheel is judged: one small function each."""
