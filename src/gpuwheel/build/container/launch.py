"""Starts a second gpuwheel in a container, and passes on its events and results as they come."""

import os
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar, get_args

from gpuwheel.build.container import messages
from gpuwheel.build.container.messages import Ended, Greeting
from gpuwheel.build.container.places import Container
from gpuwheel.build.container.view import bring_gpuwheel, make_view
from gpuwheel.build.run import Run
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import INTERRUPTED, GpuwheelError
from gpuwheel.core.events import Event, StageStarted
from gpuwheel.core.host import Command, Result
from gpuwheel.hosts.container import check_init
from gpuwheel.hosts.engine import Engine, Mount
from gpuwheel.hosts.local import after_kill
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore

_Result = TypeVar("_Result")

_REFUSED = 125
_KILLED = 137
# The loader says the first, and the engine's init the others, when gpuwheel's Python cannot start.
_UNFIT_IMAGE = re.compile(
    r"version `GLIBC_[\d.]+' not found|exec .*(No such file or directory|Exec format error)"
)
_POLL_SECONDS = 0.1
_OUTPUT_LINES = 15


@dataclass(frozen=True)
class PreparedContainer:
    """A container whose image is on this machine, and which is ready to start for `cells`."""

    run: Run
    container: Container
    cells: Sequence[Cell]
    engine: Engine
    image: str  # The name that the engine is given.
    pins: Sequence[str]  # The image's name, and a digest of its content.

    @classmethod
    def prepare(
        cls, run: Run, container: Container, cells: Sequence[Cell], locked: Sequence[str] = ()
    ) -> "PreparedContainer":
        """Find or pull the image. `locked` are the pins of an earlier build, to use its image."""
        engine = Engine.find(run.machine.host)
        image = locked[-1] if locked else container.image
        identity = engine.identify(image)
        if not identity:
            run.machine.emit(StageStarted(cells[0].id, f"fetching {image}"))
            identity = engine.pull(image)
        return cls(run, container, cells, engine, image, locked or (image, identity))

    def results(
        self,
        module: str,
        inputs: Mapping[str, object],
        result_types: Sequence[type[_Result]],
        folders: Iterable[Path],
        terminal: Sequence[str] = (),
    ) -> Generator[_Result, None, None]:
        """Run `module` in the container, and yield the results that it sends.

        `inputs` are dataclasses that it can ask for by name, and it can write to `folders`.
        `terminal` has the engine's options that attach it to the user's terminal.
        """
        machine = self.run.machine
        folder = Path(tempfile.mkdtemp(prefix="container-", dir=machine.folder))
        python, options = self._set_up(folder, inputs, folders)
        name = f"gpuwheel-{machine.folder.name}-{folder.name}"
        options = [*options, *terminal, *self.container.options]
        inside = [str(python), "-I", "-m", module, str(folder)]
        argv = self.engine.run_argv(name, options, self.image, inside)
        self._announce(f"starting {self.image}")
        with (
            after_kill(self.engine.removal(name)),
            (folder / messages.OUTPUT_FILE).open("w+b") as output,
            ThreadPoolExecutor(1) as pool,
        ):
            running = pool.submit(machine.host.run, Command(argv, attached=bool(terminal)))
            try:
                ended = yield from self._relay(_follow(output, running), result_types)
                self._check(running.result(), ended)
            except BaseException:
                if not running.done():  # This comes first, or it could yet create the container.
                    machine.host.cancel()
                self.engine.remove(name)
                raise

    def _set_up(
        self, folder: Path, inputs: Mapping[str, object], writable: Iterable[Path]
    ) -> tuple[Path, list[str]]:
        """Fill the container's folder. Return the Python to run there, and the engine's options."""
        machine = self.run.machine
        settings = [self.run.project.settings.for_cell(cell) for cell in self.cells]
        mounts = [*map(Mount.in_place, writable), *self.container.mounts]
        view = make_view(self.run, folder, settings, mounts)
        store = ToolStore(
            machine.resources.tools, machine.host, lambda title: self._announce(f"fetching {title}")
        )
        python = bring_gpuwheel(view, Provisioned(store, self.cells[0].platform))
        greeting = Greeting(self.image, machine.folder, frozenset(view.passed), view.assigned)
        for name, value in {"greeting": greeting, **inputs}.items():
            messages.input_file(folder, name).write_text(messages.encode(value), encoding="ascii")
        return python, view.options

    def _announce(self, stage: str) -> None:
        self.run.machine.emit(StageStarted(self.cells[0].id, stage))

    def _relay(
        self, lines: Iterable[str], result_types: Sequence[type[_Result]]
    ) -> Generator[_Result, None, Ended | None]:
        """Emit the container's events, yield its results, and return its last message."""
        ended = None
        for line in lines:
            message: Any = messages.decode(line, [*get_args(Event), Ended, *result_types])
            if isinstance(message, Event):
                self.run.machine.emit(message)
            elif isinstance(message, Ended):
                ended = message
            else:
                yield message
        return ended

    def _check(self, result: Result, ended: Ended | None) -> None:
        """Raise unless the container has done its whole job."""
        if result.status == INTERRUPTED:  # With a terminal, Ctrl-C goes to the container.
            raise KeyboardInterrupt
        if ended is None:
            check_init(result)
            headline = f"the container of {self.image} ended early, with status {result.status}"
            last_lines = result.output.strip().splitlines()[-_OUTPUT_LINES:]
            raise GpuwheelError("\n".join([headline, *last_lines]), self._fix(result))
        if ended.error is not None:
            raise GpuwheelError(ended.error, ended.fix)

    def _fix(self, result: Result) -> str:
        if result.status == _KILLED:
            return "It was killed. If memory ran out, set a lower --memory."
        if _UNFIT_IMAGE.search(result.output):
            return "The image needs glibc 2.28 or newer, for this machine's kind of CPU."
        if result.status == _REFUSED and (self.container.mounts or self.container.options):
            return "The engine refused to run it. Check `mounts` and `container-options`."
        return ""


def _follow(file: IO[bytes], running: Future[Result]) -> Iterator[str]:
    """Yield each whole line that is appended to `file`, until the container has ended."""
    is_over = False
    while not is_over:
        is_over = bool(wait([running], _POLL_SECONDS).done)
        while (line := file.readline()).endswith(b"\n"):
            yield line.decode("ascii")
        file.seek(-len(line), os.SEEK_CUR)  # The rest of this line is still being written.
