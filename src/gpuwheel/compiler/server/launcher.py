"""Takes the place of a compiler. It sends its call to the coordinator, and repeats the reply.

Usage: python -IS launcher.py SOCKET_OR_PORT SESSION TOOL ARGUMENT...

It starts once for each compiler call, so it imports only a little of the standard library.
"""

import json
import os
import socket
import sys


def _exchange(address: str, message: bytes) -> bytes:
    """Send `message` to the coordinator at a port or a Unix socket, and return its answer."""
    is_port = address.isdigit()
    family = socket.AF_INET if is_port else socket.AF_UNIX
    with socket.socket(family) as connection:
        if is_port:
            connection.connect(("127.0.0.1", int(address)))
        else:
            connection.connect(address)
        connection.sendall(message + b"\n")
        return connection.makefile("rb").read()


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
        reply = json.loads(_exchange(address, json.dumps(call).encode()))
    except (OSError, ValueError):
        problem = "the gpuwheel run that this compiler belongs to has ended"
        sys.stderr.write(f"{tool}: error: {problem}\n")
        return 1
    if reply["exec"] and sys.platform == "win32":  # There, exec would return to the caller at once.
        import subprocess

        return subprocess.call(reply["exec"], env=reply["env"])
    if reply["exec"]:
        os.execve(reply["exec"][0], reply["exec"], reply["env"])
    for stream, text in ((sys.stdout, reply["stdout"]), (sys.stderr, reply["stderr"])):
        stream.buffer.write(text.encode(sys.getfilesystemencoding(), "surrogateescape"))
    return int(reply["status"])


if __name__ == "__main__":
    sys.exit(main())
