"""Does a part of a run in a container, where another gpuwheel has a coordinator and launchers of its own.

The source is fetched and patched outside, once. The two sides meet in the run's folder: one file holds the job, and
in another the inside lists its events and results as they come.
"""

import os
import pickle
import re
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, Any, TypeVar

from gpuwheel.build.container.places import Container
from gpuwheel.build.container.view import bring_gpuwheel, make_view
from gpuwheel.build.run import Run
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Emit, Event, StageStarted
from gpuwheel.core.host import Command, Result
from gpuwheel.hosts.container import check_init
from gpuwheel.hosts.engine import Engine, Mount
from gpuwheel.hosts.local import after_kill
from gpuwheel.matrix.selection import Selection
from gpuwheel.settings.selector import Selector
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore

_T = TypeVar("_T")

# Opens a run like the one outside, on an empty folder in place of the source. It crosses over by pickle.
Reopen = Callable[[Path, Emit], AbstractContextManager[Run]]

INTERRUPTED = 130
_REFUSED = 125
_KILLED = 137
# The loader says the first, and the engine's init the others, when gpuwheel's Python cannot start.
_UNFIT_IMAGE = re.compile(
    r"version `GLIBC_[\d.]+' not found|exec .*(No such file or directory|Exec format error)"
)
_POLL_SECONDS = 0.1
_OUTPUT_LINES = 15


@dataclass(frozen=True)
class ContainerJob:
    image: str
    reopen: Reopen
    work: Callable[[Run], Iterable[object]]
    run: Mapping[str, Any]  # the fields that the run inside takes over
    passed: frozenset[str]
    assigned: Mapping[str, str]


@dataclass(frozen=True)
class Ended:
    """The last message."""

    error: GpuwheelError | None = None


class _Pickler(pickle.Pickler):
    """A selector is made of closures, so it crosses over as the set of the cells that it matches."""

    def __init__(self, file: IO[bytes], cells: Sequence[Cell]) -> None:
        super().__init__(file)
        self._cells = cells

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Selection):  # what it has cached holds closures too
            return Selection, tuple(getattr(value, field.name) for field in fields(value))
        if not isinstance(value, Selector):
            return NotImplemented
        return Selector, ({"id": [frozenset(filter(value.matches, self._cells)).__contains__]},)


@dataclass(frozen=True)
class Inside:
    """A container that is ready to start for `cells`."""

    run: Run
    reopen: Reopen
    container: Container
    cells: Sequence[Cell]
    engine: Engine
    image: str  # as the engine is given it
    pins: Sequence[str]  # its name, and one for this very content

    @classmethod
    def prepare(
        cls,
        run: Run,
        reopen: Reopen,
        container: Container,
        cells: Sequence[Cell],
        locked: Sequence[str] = (),
    ) -> "Inside":
        """`locked` are the pins of an earlier build, whose image is then taken."""
        engine, image = Engine.find(run.machine.host), locked[-1] if locked else container.image
        if not (identity := engine.identify(image)):
            run.machine.emit(StageStarted(cells[0].id, f"fetching {image}"))
            identity = engine.pull(image)
        return cls(run, reopen, container, cells, engine, image, locked or (image, identity))

    def results(
        self,
        work: Callable[[Run], Iterable[_T]],
        folders: Iterable[Path],
        terminal: Sequence[str] = (),
    ) -> Generator[_T, None, None]:
        """Yield what `work` yields inside, where it can write to `folders`. `terminal` has the options to attach it."""
        run, first = self.run, self.cells[0]
        folder = Path(tempfile.mkdtemp(prefix="container-", dir=run.machine.folder))
        mounts = [*map(Mount.in_place, folders), *self.container.mounts]
        view = make_view(
            run, folder, [run.project.settings.for_cell(cell) for cell in self.cells], mounts
        )
        store = ToolStore(
            run.machine.resources.tools,
            run.machine.host,
            lambda title: self._stage(f"fetching {title}"),
        )
        python = bring_gpuwheel(view, Provisioned(store, first.platform))
        shared = {"folder": run.machine.folder, "project": run.project}
        job = ContainerJob(
            self.image, self.reopen, work, shared, frozenset(view.passed), view.assigned
        )
        with (folder / "job").open("wb") as file:
            _Pickler(file, self.cells).dump(job)

        name = f"gpuwheel-{run.machine.folder.name}-{folder.name}"
        inside = [str(python), "-I", "-m", f"{__package__}.worker", str(folder)]
        argv = self.engine.run_argv(
            name, [*view.options, *terminal, *self.container.options], self.image, inside
        )
        self._stage(f"starting {self.image}")
        with (
            after_kill(self.engine.removal(name)),
            (folder / "messages").open("w+b") as messages,
            ThreadPoolExecutor(1) as pool,
        ):
            running = pool.submit(run.machine.host.run, Command(argv, attached=bool(terminal)))
            try:
                ended = yield from self._relay(messages, running)
                self._check(running.result(), ended)
            except BaseException:
                if not running.done():  # first, or it could yet create the container
                    run.machine.host.cancel()
                self.engine.remove(name)
                raise

    def _stage(self, name: str) -> None:
        self.run.machine.emit(StageStarted(self.cells[0].id, name))

    def _relay(
        self, messages: IO[bytes], running: Future[Result]
    ) -> Generator[Any, None, Ended | None]:
        ended, is_over = None, False
        while not is_over:
            is_over = bool(wait([running], _POLL_SECONDS).done)
            while (line := messages.readline()).endswith(b"\n"):
                message = pickle.loads(bytes.fromhex(line.decode()))
                if isinstance(message, Event):
                    self.run.machine.emit(message)
                elif isinstance(message, Ended):
                    ended = message
                else:
                    yield message
            messages.seek(-len(line), os.SEEK_CUR)  # the rest of it is still being written
        return ended

    def _check(self, result: Result, ended: Ended | None) -> None:
        if result.status == INTERRUPTED:  # with a terminal, Ctrl-C goes to the container
            raise KeyboardInterrupt
        if ended and ended.error:
            raise ended.error
        if not ended:
            check_init(result)
            headline = f"the container of {self.image} ended early, with status {result.status}"
            last_lines = result.output.strip().splitlines()[-_OUTPUT_LINES:]
            raise GpuwheelError("\n".join([headline, *last_lines]), self._fix(result))

    def _fix(self, result: Result) -> str:
        if result.status == _KILLED:
            return "It was killed. If memory ran out, set a lower --memory."
        if _UNFIT_IMAGE.search(result.output):
            return "The image needs glibc 2.28 or newer, for this machine's kind of CPU."
        if result.status == _REFUSED and (self.container.mounts or self.container.options):
            return "The engine refused to run it. Check `mounts` and `container-options`."
        return ""
