"""The places where a command can run. Each takes a `Command` and gives its `Result`.

The `Host` protocol is in gpuwheel.core.host. Start reading at `local.py`, which runs commands on
this machine through `posix.py` or `windows.py`. `remote.py` is the base of ssh, containers and
Modal. `keeper.py` ends all commands if gpuwheel is killed, and `engine.py` runs container builds.
"""
