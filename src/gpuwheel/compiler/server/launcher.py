"""Stands in for nvcc, gcc and g++: hands the call to the run's coordinator, and repeats its answer.

Usage: python -IS launcher.py SOCKET_OR_PORT SESSION TOOL ARGUMENT...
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
        with socket.socket(socket.AF_INET if address.isdigit() else socket.AF_UNIX) as connection:
            connection.connect(("127.0.0.1", int(address)) if address.isdigit() else address)
            connection.sendall(json.dumps(call).encode() + b"\n")
            reply = json.loads(connection.makefile("rb").read())
    except (OSError, ValueError):
        sys.stderr.write(
            f"{tool}: error: the gpuwheel run that this compiler belongs to has ended\n"
        )
        return 1
    if reply["exec"] and sys.platform == "win32":  # where exec returns to the caller at once
        import subprocess

        return subprocess.call(reply["exec"], env=reply["env"])
    if reply["exec"]:
        os.execve(reply["exec"][0], reply["exec"], reply["env"])
    for stream, text in ((sys.stdout, reply["stdout"]), (sys.stderr, reply["stderr"])):
        stream.buffer.write(text.encode(sys.getfilesystemencoding(), "surrogateescape"))
    return int(reply["status"])


if __name__ == "__main__":
    sys.exit(main())
