"""Decides which compiler calls of a build are real, and which get a placeholder."""

import os
import re
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.compiler.parts.division import ListedFile, estimate_cost
from gpuwheel.compiler.parts.placeholders import NAME_LENGTH, Placeholders
from gpuwheel.compiler.preprocess.paths import SOURCE, TEMPORARY, WORK
from gpuwheel.compiler.server.call import Argument, Call, flags_of, inputs_of, last_value
from gpuwheel.core.files import digest_of, replacing
from gpuwheel.core.host import Host

if TYPE_CHECKING:
    from gpuwheel.compiler.server.session import Compilers

# CMake, meson and autoconf try the compiler out in files with such paths.
PROBE_PATH = re.compile(r"/(CMakeScratch/|CMakeTmp/|CompilerId|meson-private/|conftest\.)")
_MAIN_FUNCTION = re.compile(rb"\bint\s+main\s*\(")
_LARGEST_PROBE = 5000
_GPU_SUFFIXES = (".cu", ".hip")
_MAKES_NO_PROGRAM = {"-shared", "-r", "-dlink", "-lib"}


class Share:
    """The files that one run of a build really compiles. It also lists all the others."""

    def __init__(
        self, names: Collection[str], gpu_targets: int, compilers: "Compilers", host: Host
    ) -> None:
        self.names = set(names)
        self._gpu_targets = gpu_targets
        self._paths = compilers.paths
        self.placeholders = Placeholders(host, compilers)
        self._lock = threading.Lock()
        self.listed: dict[str, ListedFile] = {}
        # For each name, these calls got a placeholder. A build may make one object several times.
        self.calls_left_out: dict[str, list[Call]] = {}
        self.has_failed = False  # Whether a file of this share did not compile.

    def leave_out(self, arguments: Sequence[Argument], call: Call) -> bool:
        """List the compile of one file. If it is another part's, write a placeholder and say so."""
        source, output = _source_and_output(arguments, call.cwd)
        if self._may_be_a_probe(arguments, source, output):
            return False
        if not self._stable_path(output.resolve()).startswith((SOURCE, WORK)):
            return False  # A placeholder must not outlive the cell's folder.
        name = self._name(source, output)
        is_for_a_gpu = source.suffix in _GPU_SUFFIXES or "-gencode" in flags_of(arguments)
        cost = estimate_cost(source.stat().st_size, self._gpu_targets if is_for_a_gpu else 0)
        with self._lock:
            self.listed.setdefault(name, ListedFile(self._stable_path(source), name, cost))
            if name in self.names:
                return False
            self.calls_left_out.setdefault(name, []).append(call)
        with replacing(output) as temporary:
            temporary.write_bytes(self.placeholders.object_for(name))
        return True

    def note_failure(self, sources: Sequence[Argument], cwd: Path) -> None:
        """Take note that a call has failed, which was to compile `sources`."""
        failed = {self._stable_path(cwd / source.value) for source in sources}
        for file in list(self.listed.values()):
            if file.name in self.names and file.source in failed:
                self.has_failed = True

    def link(self, arguments: Sequence[Argument], cwd: Path) -> Sequence[Argument]:
        """Return the link to run in place of this one, which may have placeholders as inputs."""
        is_program = not flags_of(arguments) & _MAKES_NO_PROGRAM
        return self.placeholders.link(arguments, cwd, is_program=is_program) or arguments

    def _may_be_a_probe(self, arguments: Sequence[Argument], source: Path, output: Path) -> bool:
        """Whether the build may be asking if this compiles, so that it needs the true answer."""
        if not source.is_file() or output == Path(os.devnull) or not output.parent.is_dir():
            return True
        if PROBE_PATH.search(self._stable_path(source) + self._stable_path(output)):
            return True
        # Some backends build in a temporary folder, but they track the headers of real files.
        is_temporary = self._stable_path(source).startswith(TEMPORARY)
        if is_temporary and not flags_of(arguments) & {"-MD", "-MMD"}:
            return True
        # A large file with a `main` is more likely a library with a test at its end.
        text = source.read_bytes()
        return len(text) < _LARGEST_PROBE and _MAIN_FUNCTION.search(text) is not None

    def _name(self, source: Path, output: Path) -> str:
        return digest_of(self._stable_path(source), self._stable_path(output))[:NAME_LENGTH]

    def _stable_path(self, path: Path) -> str:
        return self._paths.stable_path(str(path), path)


def _source_and_output(arguments: Sequence[Argument], cwd: Path) -> tuple[Path, Path]:
    source = cwd / inputs_of(arguments)[0].value
    return source, cwd / last_value(arguments, "-o", default=f"{source.stem}.o")
