"""The one server of a run, to which every launcher hands its call."""

import json
import os
import socket
import socketserver
import tempfile
import threading
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from gpuwheel.compiler.graph.steps import StepRunner
from gpuwheel.compiler.server.call import Call, Reply
from gpuwheel.compiler.server.dispatch import Dispatcher
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.errors import Cancelled, GpuwheelError, UsageError
from gpuwheel.core.files import is_writable
from gpuwheel.core.system import SYSTEM

_SYNONYMS = {"gcc": ["cc"], "g++": ["c++"]}
_LONGEST_SOCKET_FOLDER = 80  # in bytes: a socket's whole path may have 107, and we add 25


class Coordinator(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder: Path, runner: StepRunner) -> None:
        """Any user of the machine can reach a port, but a call counts only with its session's random token."""
        if SYSTEM.has_unix_sockets:
            self.address_family, self._address = socket.AF_UNIX, str(folder / "socket")
            super().__init__(self._address, _Handler)  # type: ignore[arg-type]
        else:
            super().__init__(("127.0.0.1", 0), _Handler)
            self._address = str(self.server_address[1])
        self.runner, self._folder = runner, folder
        self._sessions: dict[str, Session] = {}

    @contextmanager
    def serving(self, session: Session, bin_folder: Path) -> Iterator[None]:
        """Put launchers for the session's compilers into `bin_folder`, and answer them."""
        token = uuid.uuid4().hex
        launcher = Path(__file__).with_name("launcher.py")
        for tool in session.compilers.programs:
            for name in (tool, *_SYNONYMS.get(tool, ())):
                SYSTEM.write_python_program(
                    SYSTEM.program(bin_folder, name), launcher, [self._address, token, tool]
                )
        self._sessions[token] = session
        try:
            yield
        finally:
            del self._sessions[token]

    def short_path_to(self, folder: Path) -> Path:
        """Return a path to `folder` that leaves room for a socket, as Python's multiprocessing needs."""
        if not SYSTEM.has_unix_sockets:
            return folder
        link = self._folder / uuid.uuid4().hex[:8]
        link.symlink_to(folder)
        return link

    def answer(self, message: bytes) -> Reply:
        request = json.loads(message)
        call = Call(request["tool"], request["arguments"], Path(request["cwd"]), request["env"])
        try:
            if (session := self._sessions.get(request["session"])) is None:
                raise Cancelled
            return Dispatcher(call, session, self.runner).reply()
        except Cancelled:
            return Reply(130, stderr=f"{call.tool}: interrupted\n")
        except (GpuwheelError, OSError) as error:
            return Reply(1, stderr=f"{call.tool}: error: {error}\n")
        except Exception:
            return Reply(
                1, stderr=f"{call.tool}: error: a fault in gpuwheel\n{traceback.format_exc()}"
            )


class _Handler(socketserver.StreamRequestHandler):
    server: Coordinator

    def handle(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # the build has ended this launcher
            self.wfile.write(json.dumps(asdict(self.server.answer(self.rfile.readline()))).encode())


@contextmanager
def coordinating(runner: StepRunner) -> Iterator[Coordinator]:
    """The socket lies in a folder that only this user can enter."""
    parent = tempfile.gettempdir()
    if SYSTEM.has_unix_sockets and len(os.fsencode(parent)) > _LONGEST_SOCKET_FOLDER:
        if not is_writable(Path("/tmp")):
            message = f"{parent} is too long a path for a socket, and /tmp cannot be written to"
            fix = f"Let TMPDIR name a folder whose path has at most {_LONGEST_SOCKET_FOLDER} bytes."
            raise UsageError(message, fix)
        parent = "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-", dir=parent) as folder,
        Coordinator(Path(folder), runner) as coordinator,
    ):
        threading.Thread(target=coordinator.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield coordinator
        finally:
            coordinator.shutdown()
