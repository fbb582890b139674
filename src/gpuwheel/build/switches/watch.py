"""Watches a build's compiler calls, and ends the build once they show what it would make."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.switches.build_tree import (
    MAKES_GPU_CODE,
    BuildTree,
    has_prebuilt_gpu_code,
    holds_kernels,
    libraries_in,
)
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.compiler.parts.share import PROBE_PATH
from gpuwheel.compiler.server.call import Call
from gpuwheel.core.errors import CommandError, GpuwheelError

# A build with no plan to read is doubted once it has compiled only host code for so long.
PATIENCE_SECONDS = 180
_HOST_COMPILERS = ("gcc", "g++")
# A command like this may make a binary that calls the driver or a GPU library.
_USES_THE_TOOLKIT = re.compile(
    r"(?i)cuda|nvidia|nccl|nvml|nvrtc|rocm|amdhip|(\blib|-l)(cu|hip|roc)|/toolchain/(include|lib)"
)


class Outlook(Enum):
    """What a build is going to make."""

    GPU_CODE = auto()  # Or at least, nothing shows that it will not.
    NO_GPU_CODE = auto()
    DOUBTFUL = auto()  # No GPU code is in sight, but a later stage of the build may have some.


class Watch:
    """Decides on the outlook of one run of the backend."""

    def __init__(self, build_env: BuildEnv, files: ProjectFiles, *ends_at: Outlook) -> None:
        self.outlook: Outlook | None = None
        self._build_env = build_env
        self._files = files
        self._ends_at = ends_at
        self._lock = threading.Lock()
        self._trees: set[Path] = set()
        self._libraries: set[Path] = set()  # These have been searched for kernels.
        self._uses_the_toolkit = False
        self._patient_until: float | None = None
        tally = build_env.session.tally
        self._has_hook_compiled = bool(tally.ran or tally.reused or tally.unsplit)

    @property
    def has_ended_the_build(self) -> bool:
        return self.outlook in self._ends_at

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calls in the block. Where that ends the build, its failure is no error."""
        self._build_env.session.watch = self._see
        try:
            yield
        except CommandError:
            if not self.has_ended_the_build:
                raise
        finally:
            self._build_env.session.watch = None

    def _see(self, call: Call) -> None:
        with self._lock:
            is_open = self.outlook in (None, Outlook.DOUBTFUL) and not self.has_ended_the_build
            if is_open and _is_part_of_the_product(call):
                self.outlook = self._outlook_at(call) or self.outlook
        if self.has_ended_the_build:
            raise GpuwheelError(
                "gpuwheel has ended this run, which only showed what it would build"
            )

    def _outlook_at(self, call: Call) -> Outlook | None:
        command = " ".join(call.arguments)
        if call.tool not in _HOST_COMPILERS or MAKES_GPU_CODE.search(command):
            return Outlook.GPU_CODE
        if self._links_kernels(command):
            return Outlook.GPU_CODE
        self._note_use_of_toolkit(command)
        tree = BuildTree.around(call.cwd)
        if not tree:
            return self._outlook_without_a_plan()
        if tree.folder in self._trees:
            return None
        self._trees.add(tree.folder)
        return self._outlook_of(tree)

    def _outlook_without_a_plan(self) -> Outlook | None:
        if self._patient_until is None:
            self._patient_until = time.monotonic() + PATIENCE_SECONDS
        if self.outlook or time.monotonic() < self._patient_until:
            return None
        if self.may_be_sound():
            return Outlook.GPU_CODE
        return Outlook.DOUBTFUL

    def _outlook_of(self, tree: BuildTree) -> Outlook | None:
        if tree.plans_gpu_code or self._links_kernels(tree.plan):
            return Outlook.GPU_CODE
        if not self._is_the_projects_own(tree):
            return None
        self._note_use_of_toolkit(tree.plan)
        if self.may_be_sound() or has_prebuilt_gpu_code(tree.folder):
            return Outlook.GPU_CODE
        if self._files.has_one_build_tree and not tree.may_build_more:
            return Outlook.NO_GPU_CODE
        return Outlook.DOUBTFUL

    def _links_kernels(self, commands: str) -> bool:
        libraries = set(filter(os.path.isfile, libraries_in(commands))) - self._libraries
        self._libraries |= libraries
        return any(map(holds_kernels, libraries))

    def _is_the_projects_own(self, tree: BuildTree) -> bool:
        """Whether the tree is not that of a dependency, which may well be for the CPU alone."""
        root = self._build_env.run.project.snapshot.root_in(self._build_env.workspace.source)
        top = (root / self._files.top.relative_to(self._files.root)).resolve()
        if tree.source == self._build_env.project.resolve():
            return True
        if self._files.has_one_build_tree:
            cache = tree.folder / "CMakeCache.txt"
            is_backends = cache.is_file() and b"\nSKBUILD:" in cache.read_bytes()
            return is_backends and tree.source.is_relative_to(top)
        sources = [top / path for path in self._files.gpu_sources]
        for folder in tree.project_folders:
            if any(source.is_relative_to(folder) for source in sources):
                return True
        return False

    def _note_use_of_toolkit(self, text: str) -> None:
        # The workspace's own path may have any word in it.
        if _USES_THE_TOOLKIT.search(text.replace(str(self._build_env.workspace.root), "")):
            self._uses_the_toolkit = True

    def may_be_sound(self) -> bool:
        """Whether the wheel might pass although the backend compiles no GPU code."""
        if self._has_hook_compiled or has_prebuilt_gpu_code(self._build_env.workspace.source):
            return True
        if self._files.has_kernels:
            return self._uses_the_toolkit and self._files.compiles_at_run_time
        has_other_libraries = self._build_env.cell_tools.packages is not None
        return self._uses_the_toolkit or has_other_libraries or self._files.loads_the_driver


def _is_part_of_the_product(call: Call) -> bool:
    """Whether the call works on files, and is not one with which a build tries its compiler."""
    if PROBE_PATH.search(f"{call.cwd.as_posix()}/"):
        return False
    if any(PROBE_PATH.search(f"/{argument}") for argument in call.arguments):
        return False
    return any(_names_a_file(argument, call.cwd) for argument in call.arguments)


def _names_a_file(argument: str, cwd: Path) -> bool:
    try:
        return (cwd / argument.removeprefix("@")).is_file()
    except OSError:  # It is too long to be a path.
        return False
