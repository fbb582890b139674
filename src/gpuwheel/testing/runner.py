"""The machine that a suite runs on, whichever way it is reached."""

import json
import os
import platform
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from uv import find_uv_bin

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, Host, last_line, run_checked
from gpuwheel.core.image import Image
from gpuwheel.core.system import SYSTEM, OperatingSystem, Posix
from gpuwheel.core.tree import remove_tree
from gpuwheel.hosts.container import ContainerHost, find_engine, gpu_options
from gpuwheel.hosts.local import LocalHost, after_kill
from gpuwheel.hosts.modal import ModalHost
from gpuwheel.hosts.ssh import SshHost
from gpuwheel.settings.suites import Suite

_SCRIPTS = (Path(__file__).with_name("agent.py"), Path(__file__).parents[1] / "hosts" / "probe.py")
_AGENTS_SECONDS = 600  # a package can hang as it is imported


class NotRun(GpuwheelError):
    """The test cannot take place here, which says nothing about the wheel."""


@dataclass(frozen=True)
class Runner:
    host: Host
    kind: str
    machine: str
    folder: PurePath  # its own for this run
    uv: str

    @property
    def system(self) -> OperatingSystem:
        return SYSTEM if self.kind == "local" else Posix()

    def put(self, files: Mapping[str, Path | str], target: PurePath) -> None:
        """`files` are local files or folders, or texts, by the names that they get."""
        with tempfile.TemporaryDirectory(prefix="gpuwheel-") as staging:
            for name, contents in files.items():
                if isinstance(contents, Path):
                    SYSTEM.link(Path(staging, name), contents.absolute())
                else:
                    Path(staging, name).write_text(contents, encoding="utf-8")
            self.host.put(Path(staging), str(target))

    def read(self, file: PurePath) -> bytes | None:
        if self.kind == "local":
            return Path(file).read_bytes() if Path(file).is_file() else None
        result = self.host.run(Command(["cat", str(file)]))
        return None if result.status else result.stdout

    def remove(self, folder: PurePath) -> None:
        if self.kind == "local":
            remove_tree(Path(folder))
        else:
            self.host.run(Command(["rm", "-rf", str(folder)]))

    def ask(
        self,
        python: object,
        action: str,
        request: object,
        env: Mapping[str, str] | None = None,
        what: str = "",
        script: str = "agent.py",
    ) -> dict[str, Any]:
        """Call the function `action` of agent.py, or of the probe."""
        self.put(
            {(name := f"request-{os.urandom(4).hex()}.json"): json.dumps(request)}, self.folder
        )
        command = Command([str(python), script, action, name], self.folder, env)
        command = self.system.limited(command, _AGENTS_SECONDS, says_so=True)
        printed = run_checked(self.host, command, what or f"running {python}")
        for line in reversed(printed.splitlines()):  # a package may print as Python exits
            with suppress(ValueError):
                if isinstance(answer := json.loads(line), dict):
                    return answer
        raise CommandError(f"{what or python} ended early", printed)


@contextmanager
def open_runner(
    suite: Suite, image: Image, vendor: str, seconds: int, scratch: Path
) -> Iterator[Runner]:
    """`seconds` is the most that it will be needed for. `scratch` is for a local runner's folder."""
    with ExitStack() as stack:
        try:
            host = _start(suite, image, vendor, seconds, stack)
            runner = _settle(host, suite.runner, scratch)
        except CommandError as error:
            raise NotRun(f"{error.message}: {last_line(error.output)}") from None
        except GpuwheelError as error:
            raise NotRun(error.message, error.fix) from None
        try:
            yield runner
        finally:
            host.cancel()
            if suite.runner == "ssh":
                SshHost(str(suite.host), suite.runner_options).run(
                    Command(["rm", "-rf", str(runner.folder)])
                )
            elif suite.runner == "local":
                runner.remove(runner.folder)


def _start(suite: Suite, image: Image, vendor: str, seconds: int, stack: ExitStack) -> Host:
    if suite.runner == "local":
        return LocalHost()
    if suite.runner == "ssh":
        machine = SshHost(str(suite.host), suite.runner_options)
        stack.enter_context(after_kill(machine.ending()))
        return machine
    if suite.runner == "container":
        engine = find_engine()
        container = ContainerHost(engine)
        stack.enter_context(after_kill(container.ending()))
        stack.callback(container.cancel)
        gpus: Sequence[str] = gpu_options(engine, vendor) if suite.gpu else ()
        container.start(str(image.name), [*gpus, *suite.runner_options], seconds)
        return container
    stack.callback((sandbox := ModalHost()).cancel)
    kind = suite.gpu if isinstance(suite.gpu, str) and suite.gpu != "all" else "any"
    count = min(suite.max_parallel or 1, len(suite.cases))
    gpu = f"{kind}:{count}" if count > 1 else kind
    memory = suite.memory * count if suite.memory else None
    sandbox.start(image, gpu if suite.gpu else None, seconds, memory)
    stack.enter_context(after_kill(sandbox.ending()))
    return sandbox


def _settle(host: Host, kind: str, scratch: Path) -> Runner:
    """Make a folder there, with the agent and this very uv."""
    if kind == "local":
        folder = tempfile.mkdtemp(prefix="gpuwheel-test-", dir=scratch)
        runner, takes_ours = (
            Runner(host, kind, platform.machine().lower(), Path(folder), find_uv_bin()),
            False,
        )
    else:
        command = Command(
            ["sh", "-c", 'uname -m && mktemp -d "${TMPDIR:-/tmp}/gpuwheel-test-XXXXXX"']
        )
        *_, machine, folder = run_checked(host, command, "reaching the runner").splitlines()
        takes_ours = (machine, "Linux") == (platform.machine(), platform.system())
        runner = Runner(
            host, kind, machine, PurePosixPath(folder), f"{folder}/uv" if takes_ours else "uv"
        )
    runner.put(
        {script.name: script for script in _SCRIPTS}
        | ({"uv": Path(find_uv_bin())} if takes_ours else {}),
        runner.folder,
    )
    return runner
