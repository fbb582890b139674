"""What the coordinator knows about one cell's build."""

import os
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.preprocess.paths import PathMap
from gpuwheel.core.events import Emit, Notice, StepFinished
from gpuwheel.core.versions import Release

WHOLE_COMPILE = "whole compile"  # in place of a step's name
LOGGED_COMMAND = re.compile(r"gpuwheel runs(?:, step by step)?: .*\n")


@dataclass(frozen=True)
class Compilers:
    """A cell's real compilers, and what is enforced on every call of them."""

    programs: Mapping[str, Path]  # by the tool's name: gcc, g++, and nvcc or hipcc and amdclang++
    gcc_identity: str
    nvcc_identity: str
    python_identity: str
    torch_identity: str
    is_provisioned: bool
    reuse: Literal["exact", "python", "torch"]
    paths: PathMap
    archs: ArchPolicy
    project: str
    temporary: Path
    cxx11_abi: bool | None = None
    foreign_cuda: re.Pattern[str] | None = (
        None  # the machine's CUDA, which is redirected to `cuda_home`
    )
    cuda_home: Path | None = None
    linker_words: Sequence[str] = ()
    rocm_folders: Sequence[Path] = ()  # whose files the identity of the compilers covers
    msvc: Path | None = None  # its cl, which builds call directly


@dataclass
class Tally:
    ran: int = 0
    reused: int = 0
    unsplit: int = 0  # compiles that went to the real compiler as they were
    wrong: list[str] = field(default_factory=list)  # what --verify-cache found
    linked: set[str] = field(default_factory=set)  # the code digest of each file that was linked
    torch_targets: set[Release | None] = field(
        default_factory=set
    )  # None: that of the cell's torch


class Session:
    def __init__(self, cell: str, compilers: Compilers, emit: Emit) -> None:
        self.cell, self.compilers = cell, compilers
        self.tally = Tally()
        self.log: Path | None = None
        self._emit = emit
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._claims: dict[str, list[str]] = {}

    def notify_once(self, text: str, *, warning: bool = False) -> None:
        with self._lock:
            if text and text not in self._said:
                self._said.add(text)
                self._emit(Notice(text, self.cell, warning))

    def log_command(self, how: str, argv: Sequence[object]) -> None:
        """Add what really runs to the log, where the build system shows only what it asked for."""
        if self.log:
            with self.log.open("ab") as log:
                log.write(os.fsencode(f"gpuwheel {how}: {shlex.join(map(str, argv))}\n"))

    def count_step(self, source: str, step: str, reason: str, *, reused: bool) -> None:
        with self._lock:
            self.tally.ran += not reused
            self.tally.reused += reused
        self._emit(StepFinished(self.cell, source, step, reused, reason))

    def count_unsplit(self, source: str, reason: str) -> None:
        with self._lock:
            self.tally.unsplit += 1
        self._emit(StepFinished(self.cell, source, WHOLE_COMPILE, False, reason))

    def claim(self, name: str, claimant: str) -> int:
        """How many others asked for `name` before `claimant` did."""
        with self._lock:
            claimants = self._claims.setdefault(name, [])
            if claimant not in claimants:
                claimants.append(claimant)
            return claimants.index(claimant)
