"""Stands in for nvcc, gcc and g++: hands the call to the run's coordinator, and repeats its answer.

Usage: python -IS launcher.py SOCKET SESSION TOOL ARGUMENT...
It starts once per compiler call, so it imports nothing but a little of the standard library.
"""

import json
import os
import socket
import sys


def main() -> int:
    address, session, tool, *arguments = sys.argv[1:]
    call = {
        "session": session,
        "tool": tool,
        "arguments": arguments,
        "cwd": os.getcwd(),
        "env": dict(os.environ),
    }
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            connection.sendall(json.dumps(call).encode() + b"\n")
            reply = json.loads(connection.makefile("rb").read())
    except (OSError, ValueError):
        sys.stderr.write(f"{tool}: error: the gpuwheel run that this compiler belongs to has ended\n")
        return 1
    if reply["exec"]:
        os.execve(reply["exec"][0], reply["exec"], reply["env"])
    sys.stdout.buffer.write(os.fsencode(reply["stdout"]))
    sys.stderr.buffer.write(os.fsencode(reply["stderr"]))
    return int(reply["status"])


if __name__ == "__main__":
    sys.exit(main())
