"""The server to which every launcher of a run sends its call."""

import marshal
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

_OTHER_NAMES = {"gcc": ["cc"], "g++": ["c++"]}
# A socket's whole path may have 107 bytes, and gpuwheel adds 25 to the folder's.
_LONGEST_SOCKET_FOLDER = 80


class Coordinator(socketserver.ThreadingTCPServer):
    """Answers the compiler calls of all the cells of a run, each in a thread.

    It listens on a Unix socket, or on a local port where there are none. Any user of the machine
    can reach a port, so a call counts only if it has its session's random token.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder: Path, runner: StepRunner) -> None:
        if SYSTEM.has_unix_sockets:
            self.address_family = socket.AF_UNIX
            self._address = str(folder / "socket")
            super().__init__(self._address, _Handler)  # type: ignore[arg-type]
        else:
            super().__init__(("127.0.0.1", 0), _Handler)
            self._address = str(self.server_address[1])
        self.runner = runner
        self._folder = folder
        self._sessions: dict[str, Session] = {}

    @contextmanager
    def serving(self, session: Session, bin_folder: Path) -> Iterator[None]:
        """Put launchers for the session's compilers into `bin_folder`, and answer them."""
        token = uuid.uuid4().hex
        launcher = Path(__file__).with_name("launcher.py")
        for tool in session.compilers.programs:
            for name in (tool, *_OTHER_NAMES.get(tool, ())):
                program = SYSTEM.program(bin_folder, name)
                SYSTEM.write_python_program(program, launcher, [self._address, token, tool])
        self._sessions[token] = session
        try:
            yield
        finally:
            del self._sessions[token]

    def short_path_to(self, folder: Path) -> Path:
        """Return a path to `folder` that is short enough for a socket, as multiprocessing needs."""
        if not SYSTEM.has_unix_sockets:
            return folder
        link = self._folder / uuid.uuid4().hex[:8]
        link.symlink_to(folder)
        return link

    def answer(self, message: bytes) -> Reply:
        """Return the reply to a launcher's message."""
        token, tool, cwd, count, *rest = message.decode("unicode_escape").split("\0")
        arguments, variables = rest[: int(count)], rest[int(count) :]
        env = dict(zip(variables[::2], variables[1::2], strict=True))
        return self.reply_to(Call(tool, arguments, Path(cwd), env), self._sessions.get(token))

    def reply_to(self, call: Call, session: Session | None) -> Reply:
        """Carry out a call, unless its session has ended. Any error becomes a failed compile."""
        try:
            if session is None:
                raise Cancelled
            watch = session.watch
            if watch:
                watch(call)
            return Dispatcher(call, session, self.runner).reply()
        except Cancelled:
            return Reply(130, stderr=f"{call.tool}: interrupted\n")
        except (GpuwheelError, OSError) as error:
            return Reply(1, stderr=f"{call.tool}: error: {error}\n")
        except Exception:
            problem = f"a fault in gpuwheel\n{traceback.format_exc()}"
            return Reply(1, stderr=f"{call.tool}: error: {problem}")


class _Handler(socketserver.StreamRequestHandler):
    server: Coordinator

    def handle(self) -> None:
        # The build system may end the launcher at any time, and others may write to a port.
        with suppress(ConnectionError, ValueError):
            line = self.rfile.readline()
            if line.endswith(b"\n"):
                reply = self.server.answer(line.removesuffix(b"\n"))
                self.wfile.write(marshal.dumps(asdict(reply)))


@contextmanager
def coordinating(runner: StepRunner) -> Iterator[Coordinator]:
    """Run a Coordinator in the background, with its socket in a folder private to this user."""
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
