"""Runs commands in a sandbox on Modal."""

import io
import math
import os
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.host import MAX_LOGGED, Command, Result
from gpuwheel.core.image import Copy, Image
from gpuwheel.hosts.remote import RemoteHost, unpack_script

_MAX_SECONDS = 24 * 3600


class ModalHost(RemoteHost):
    """One sandbox, in which each command is run with `exec`."""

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
    def _translating_errors(self) -> Iterator[None]:
        """Turn Modal's errors into gpuwheel's. After `cancel`, raise Cancelled instead."""
        try:
            yield
        except self._modal.exception.Error as error:
            if not self._cancelled:
                fix = ""
                if isinstance(error, self._modal.exception.AuthError):
                    fix = "Set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET."
                raise GpuwheelError(f"Modal: {error}", fix) from None
        if self._cancelled:
            raise Cancelled

    def start(self, image: Image, gpu: str | None, seconds: int, memory: int | None = None) -> None:
        """Start the sandbox. It ends by itself after `seconds`, in case gpuwheel cannot end it.

        `memory` is in bytes. Modal reserves that much, and does not treat it as a limit.
        """
        modal = self._modal
        with self._translating_errors():
            app = modal.App.lookup("gpuwheel", create_if_missing=True)
            timeout = min(seconds, _MAX_SECONDS)
            # Without a command, a sandbox runs its image's CMD and ends when that exits.
            self._sandbox = modal.Sandbox.create(
                "sleep",
                str(timeout),
                app=app,
                image=self._modal_image(image),
                gpu=gpu,
                memory=math.ceil(memory / 2**20) if memory else None,
                timeout=timeout,
            )

    def _modal_image(self, image: Image) -> Any:
        """Return Modal's form of the image. Each call on it is a layer that Modal caches."""
        if image.name:
            base = self._modal.Image.from_registry(image.name, add_python=image.python)
            layers = base.entrypoint([])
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
        if log:
            with log.open("a+b") as output:
                return self._capture("sh 2>&1", script, output)
        # Of two pipes, one could fill while the other is read. So stderr goes to a file.
        errors = f"/tmp/gpuwheel-{os.urandom(8).hex()}"
        result = self._capture(f"sh 2>{errors}", script, io.BytesIO())
        stderr = io.BytesIO()
        if result.status:
            self._exec(f"cat {errors}", b"", stderr)
        return Result(result.status, result.stdout, stderr.getvalue())

    def _capture(self, line: str, stdin: bytes, output: IO[bytes]) -> Result:
        """Run a shell line, append its stdout to `output`, and return the end of that."""
        start = output.tell()
        status = self._exec(line, stdin, output)
        output.seek(max(start, output.tell() - MAX_LOGGED))
        return Result(status, output.read())

    def _exec(self, line: str, stdin: bytes, output: IO[bytes]) -> int:
        with self._translating_errors():
            process = self._sandbox.exec("sh", "-c", line, text=False)
            process.stdin.write(stdin)
            process.stdin.write_eof()
            process.stdin.drain()
            output.writelines(process.stdout)
            status: int = process.wait()
        return status

    def _unpack(self, archive: Path, target: str) -> Result:
        copy = f"/tmp/gpuwheel-{uuid.uuid4().hex}.tar"  # Two copies may be under way at once.
        with self._translating_errors():
            self._sandbox.filesystem.copy_from_local(archive, copy)
        return self._shell(f"{unpack_script(target, copy)} && rm {copy}".encode(), None)

    def stop_command(self) -> Command:
        script = f"import modal; modal.Sandbox.from_id({self._sandbox.object_id!r}).terminate()"
        return Command([sys.executable, "-P", "-c", script])

    def cancel(self) -> None:
        self._cancelled = True
        if self._sandbox:
            with suppress(self._modal.exception.Error):
                self._sandbox.terminate()


def _one_line(script: str) -> str:
    """Return the script as one line, since a line break would end it in Modal's Dockerfile."""
    escaped = script.replace("\r\n", "\n").replace("\\", "\\\\").replace("\n", "\\n")
    return f'sh -ec "$(printf %b {shlex.quote(escaped)})"'
