"""What is kept on disk between builds.

The `Store` takes a key, and gives the files that a step wrote. It can share them through a
`RemoteCache`. The `History` remembers what each step cost, for the scheduler and for `--explain`.

Start with `store.py`.
"""
