"""A sandbox on Modal, as a Host."""

import io
import math
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.host import MAX_LOGGED, Command, Result
from gpuwheel.core.image import Copy, Image
from gpuwheel.hosts.remote import RemoteHost, unpacking

_LONGEST = 24 * 3600


class ModalHost(RemoteHost):
    def __init__(self) -> None:
        super().__init__()
        try:
            import modal
        except ImportError:
            raise GpuwheelError(
                "the modal runner needs Modal's package", "Install gpuwheel's `modal` extra."
            ) from None
        self._modal: Any = modal
        self._sandbox: Any = None
        self._cancelled = False

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except self._modal.exception.Error as error:
            if not self._cancelled:
                is_auth = isinstance(error, self._modal.exception.AuthError)
                raise GpuwheelError(
                    f"Modal: {error}", "Set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET." * is_auth
                ) from None
        if self._cancelled:
            raise Cancelled

    def start(self, image: Image, gpu: str | None, seconds: int, memory: int | None = None) -> None:
        """It ends by itself after `seconds`, should nothing be left here to end it.

        `memory` is in bytes. Modal reserves that much, and does not treat it as a limit.
        """
        modal = self._modal
        with self._talking():
            app = modal.App.lookup("gpuwheel", create_if_missing=True)
            timeout = min(seconds, _LONGEST)
            # Without a command, a sandbox runs its image's CMD and ends when that exits.
            self._sandbox = modal.Sandbox.create(
                "sleep",
                str(timeout),
                app=app,
                image=self._describe(image),
                gpu=gpu,
                memory=math.ceil(memory / 2**20) if memory else None,
                timeout=timeout,
            )

    def _describe(self, image: Image) -> Any:
        """Return Modal's form of the image. Each call on it is a layer that Modal caches."""
        if image.name:
            layers = self._modal.Image.from_registry(
                image.name, add_python=image.python
            ).entrypoint([])
        else:
            layers = self._modal.Image.debian_slim(image.python)
        for step in image.steps:
            if not isinstance(step, Copy):
                layers = layers.run_commands(_one_line(step))
            elif step.source.is_dir():
                layers = layers.add_local_dir(step.source, step.target, copy=True)
            else:
                layers = layers.add_local_file(step.source, step.target, copy=True)
        return layers

    def _shell(self, script: bytes, log: Path | None) -> Result:
        """The two streams are separate pipes, of which one could fill while the other is read. So stderr is a file."""
        errors = f"/tmp/gpuwheel-{os.urandom(8).hex()}"
        with log.open("a+b") if log else io.BytesIO() as output:
            start = output.tell()
            status = self._exec("sh 2>&1" if log else f"sh 2>{errors}", script, output)
            output.seek(max(start, output.tell() - MAX_LOGGED))
            stdout = output.read()
        stderr = io.BytesIO()
        if status and not log:
            self._exec(f"cat {errors}", b"", stderr)
        return Result(status, stdout, stderr.getvalue())

    def _exec(self, line: str, stdin: bytes, output: IO[bytes]) -> int:
        with self._talking():
            process = self._sandbox.exec("sh", "-c", line, text=False)
            process.stdin.write(stdin)
            process.stdin.write_eof()
            process.stdin.drain()
            output.writelines(process.stdout)
            status: int = process.wait()
        return status

    def _unpack(self, archive: Path, target: str) -> Result:
        with self._talking():
            self._sandbox.filesystem.copy_from_local(archive, copy := "/tmp/gpuwheel-files.tar")
        return self._shell(f"{unpacking(target, copy)} && rm {copy}".encode(), None)

    def ending(self) -> Command:
        script = f"import modal; modal.Sandbox.from_id({self._sandbox.object_id!r}).terminate()"
        return Command([sys.executable, "-P", "-c", script])

    def cancel(self) -> None:
        self._cancelled = True
        if self._sandbox:
            with suppress(self._modal.exception.Error):
                self._sandbox.terminate()


def _one_line(script: str) -> str:
    """Return a command that runs the script. Modal puts it into a Dockerfile, where a line break would end it."""
    escaped = script.replace("\r\n", "\n").replace("\\", "\\\\").replace("\n", "\\n")
    return f'sh -ec "$(printf %b {shlex.quote(escaped)})"'
