"""What the coordinator knows about one cell's build."""

import os
import re
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.parts.share import Share
from gpuwheel.compiler.preprocess.paths import PathMap
from gpuwheel.compiler.server.call import Call
from gpuwheel.core.events import Emit, HeadersTrimmed, Notice, StepFinished
from gpuwheel.core.versions import Release

# A compile that was not split into steps is reported under this name.
WHOLE_COMPILE = "whole compile"
# This matches the lines that `Session.log_command` writes.
LOGGED_COMMAND = re.compile(r"gpuwheel (?:runs|runs, step by step|leaves out): .*\n")

# These are the values of the `reuse` setting, from the one that demands the most proof.
ReuseLevel = Literal["exact", "python", "torch"]


@dataclass(frozen=True)
class Compilers:
    """A cell's real compilers, and what is enforced on every call of them."""

    # The keys are gcc and g++, with either nvcc or hipcc and amdclang++.
    programs: Mapping[str, Path]
    # Each identity is a digest of exact versions, and is part of the keys that depend on them.
    gcc_identity: str
    nvcc_identity: str
    python_identity: str
    torch_identity: str
    is_provisioned: bool  # gpuwheel installed the compilers, and they are not the machine's own.
    reuse: ReuseLevel
    paths: PathMap
    archs: ArchPolicy
    project: str
    temporary: Path
    why_not_trimmed: str | None = (
        None  # This is set if no file may leave out any of torch's headers.
    )
    cxx11_abi: bool | None = None
    # This matches the paths of the machine's own CUDA, which are redirected to `cuda_home`.
    foreign_cuda: re.Pattern[str] | None = None
    cuda_home: Path | None = None
    linker_words: Sequence[str] = ()  # These are added to every link.
    # The compilers' identity covers the files in these folders, so a step may read them.
    rocm_folders: Sequence[Path] = ()
    msvc: Path | None = None  # This is cl, which builds call directly and not through a launcher.


@dataclass
class Tally:
    """What the compiler calls of one cell's build have done so far."""

    ran: int = 0
    reused: int = 0
    unsplit: int = 0  # So many compiles went to the real compiler whole.
    # These are the wrong results that --verify-cache found.
    wrong: list[str] = field(default_factory=list)
    # This has the code digest of each file that was linked.
    linked: set[str] = field(default_factory=set)
    # The calls targeted these versions of torch's stable ABI. None stands for the cell's torch.
    torch_targets: set[Release | None] = field(default_factory=set)
    # For the real path of each file that was compiled, whether any call has succeeded with it.
    has_compiled: dict[Path, bool] = field(default_factory=dict)


class Session:
    """The state that all the compiler calls of one cell's build share."""

    def __init__(self, cell: str, compilers: Compilers, emit: Emit) -> None:
        self.cell = cell
        self.compilers = compilers
        self.tally = Tally()
        self.log: Path | None = None
        self.share: Share | None = None  # Under --part, it says which files are compiled.
        # This sees each call first, and fails it by raising a GpuwheelError.
        self.watch: Callable[[Call], None] | None = None
        self.emit = emit
        self._lock = threading.Lock()
        self._notices: set[str] = set()
        self._claims: dict[str, list[str]] = {}

    def notify_once(self, text: str, *, warning: bool = False) -> None:
        """Show `text` to the user, unless it is empty or was shown before."""
        with self._lock:
            if text and text not in self._notices:
                self._notices.add(text)
                self.emit(Notice(text, self.cell, warning))

    def log_command(self, how: str, argv: Sequence[object]) -> None:
        """Log the command that really runs. The build system logs only what it asked for."""
        if self.log:
            with self.log.open("ab") as log:
                log.write(os.fsencode(f"gpuwheel {how}: {shlex.join(map(str, argv))}\n"))

    def count_step(
        self, source: str, step: str, reason: str, cpu_seconds: float, *, reused: bool
    ) -> None:
        """Count and report a step that has run or was reused."""
        with self._lock:
            if reused:
                self.tally.reused += 1
            else:
                self.tally.ran += 1
        self.emit(StepFinished(self.cell, source, step, reused, reason, cpu_seconds))

    def count_unsplit(self, source: str, reason: str) -> None:
        """Count and report a compile that went to the real compiler whole."""
        with self._lock:
            self.tally.unsplit += 1
        self.emit(StepFinished(self.cell, source, WHOLE_COMPILE, False, reason))

    def note_result(self, source: Path, *, succeeded: bool) -> None:
        """Note how a compile of `source` has ended. A failure does not undo a success."""
        with self._lock:
            had_succeeded = self.tally.has_compiled.get(source, False)
            self.tally.has_compiled[source] = succeeded or had_succeeded

    def report_trimming(self, trimmed: HeadersTrimmed) -> None:
        self.emit(trimmed)

    def claim(self, name: str, claimant: str) -> int:
        """Return a number that tells `claimant` from all others that want `name`.

        The first claimant gets 0, and one that asks again gets the same number again.
        """
        with self._lock:
            claimants = self._claims.setdefault(name, [])
            if claimant not in claimants:
                claimants.append(claimant)
            return claimants.index(claimant)
