"""Takes the place of a compiler. It sends its call to the coordinator, and repeats the reply.

Usage: python -IS launcher.py SOCKET_OR_PORT SESSION TOOL ARGUMENT...

It starts once for each compiler call, so it does without `json` and `socket`, whose imports would
take twice as long as all the rest. The call is one line of escaped text, since anyone may write to
a port. The reply is in `marshal` format.
"""

import _socket
import marshal
import os
import sys


def _exchange(address: str, message: bytes) -> bytes:
    """Send `message` to the coordinator at a port or a Unix socket, and return its answer."""
    if address.isdigit():
        connection = _socket.socket(_socket.AF_INET)
        connection.connect(("127.0.0.1", int(address)))
    else:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(address)
    connection.sendall(message + b"\n")
    parts = []
    while part := connection.recv(1 << 16):
        parts.append(part)
    connection.close()
    return b"".join(parts)


def main() -> int:
    address, session, tool, *arguments = sys.argv[1:]
    fields = [session, tool, os.getcwd(), str(len(arguments)), *arguments]
    for name, value in os.environ.items():
        fields += [name, value]
    try:
        reply = marshal.loads(_exchange(address, "\0".join(fields).encode("unicode_escape")))
    except (OSError, EOFError, ValueError):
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
