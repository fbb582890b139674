"""Lets setuptools compile several files at once, although it asks for one after another.

setup.py still runs once, in one thread, and makes the same commands. But it does not wait for a
command until code could run that might use the result. setuptools' own `--parallel` is no help: it
never overlaps the files of one extension, and torch's compiler is not safe in threads.

venv.py copies this file into every build environment. It must work on Python 3.8, with only the
standard library.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

# The code of these packages does not look at an object or a library while it builds extensions.
_KNOWN_PACKAGES = ("distutils", "setuptools", "torch")
_COMPILER_METHODS = ("compile", "_compile", "link_shared_object", "link")
# Any other source, such as a .pyx file, makes setuptools write files that a compile may be reading.
_PLAIN_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_TORCH = "torch.utils.cpp_extension"


class _Commands:
    """Runs commands in the background, each after the earlier ones that it may depend on."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._slots = threading.Semaphore(jobs)
        self._started: list[tuple[set[str], threading.Thread]] = []
        self._failures: list[Exception] = []

    def start_call(self, call: Callable[..., None], argv: Sequence[Any], **options: Any) -> None:
        """Start one of the compiler's commands, which `call` would run and wait for."""
        words = [os.fsdecode(word) for word in argv]
        if "-c" in words and "-o" in words[:-1]:
            # Two extensions may compile one source to the same object, with different flags.
            output = words[words.index("-o") + 1]
            earlier = [thread for others, thread in self._started if output in others]
            error_name = "CompileError"
        else:  # A link may use the library of an earlier extension.
            earlier = [thread for _, thread in self._started]
            error_name = "LinkError"
        self._start(partial(call, list(argv), **options), set(words), earlier, error_name)

    def start_ninja(self, build_directory: str, *_arguments: object, **_options: object) -> None:
        """Start the build.ninja that torch has written, and is about to replace with the next."""
        text = Path(build_directory, "build.ninja").read_bytes()
        # Each ninja needs a folder of its own for its logs.
        folder = Path(tempfile.mkdtemp(prefix="ninja-", dir=build_directory))
        (folder / "build.ninja").write_bytes(f"builddir = {folder.name}\n".encode() + text)
        argv = ["ninja", "-v", "-j", str(self.jobs), "-f", f"{folder.name}/build.ninja"]
        sys.stdout.flush()
        run = partial(subprocess.check_call, argv, cwd=build_directory)
        self._start(run, set(), [], "CompileError")

    def _start(
        self,
        run: Callable[[], object],
        words: set[str],
        earlier: Sequence[threading.Thread],
        error_name: str,
    ) -> None:
        def run_in_turn() -> None:
            for thread in earlier:
                thread.join()
            with self._slots:
                try:
                    if not self._failures:
                        run()
                except Exception as error:
                    # setup.py may catch the error that setuptools would have raised.
                    error_class = getattr(sys.modules["distutils.errors"], error_name)
                    self._failures.append(error_class(error))

        thread = threading.Thread(target=run_in_turn, daemon=True)
        thread.start()
        self._started.append((words, thread))

    def finish(self) -> None:
        """Wait for all commands, and raise the first failure. None starts after a failure."""
        for _, thread in self._started:
            thread.join()
        if self._failures:
            raise self._failures[0]


def install(build_ext: Any) -> None:
    """Make setuptools' `build_ext` class overlap its commands wherever that is safe."""
    build_all, build_one = build_ext.build_extensions, build_ext.build_extension

    def build_extensions(command: Any) -> None:
        is_plain = getattr(command.build_extension, "__func__", None) is build_extension
        if is_plain and _can_overlap(command) and _extensions_can_overlap(command):
            with _overlapping(command.compiler):
                build_all(command)
        else:
            build_all(command)

    def build_extension(command: Any, extension: Any) -> None:
        if _can_overlap(command) and not _uses_ninja(command.compiler):
            with _overlapping(command.compiler):
                build_one(command, extension)
        else:
            build_one(command, extension)

    build_ext.build_extensions = build_extensions
    build_ext.build_extension = build_extension


def _jobs() -> int:
    text = os.environ.get("MAX_JOBS", "").strip()
    return int(text) if text.isdecimal() else 1


def _can_overlap(command: Any) -> bool:
    """Whether the project has left the compiler as it is, and nothing overlaps its work yet."""
    compiler = command.compiler
    if _jobs() < 2 or command.parallel or getattr(compiler, "compiler_type", "") != "unix":
        return False
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or "distutils.errors" not in sys.modules:
        return False
    names = (*_COMPILER_METHODS, _name_of_call(compiler))
    return all(_is_known(getattr(compiler, name)) for name in names)


def _extensions_can_overlap(command: Any) -> bool:
    """Whether one extension can be started before the last one is linked."""
    extensions = command.extensions
    command.check_extensions_list(extensions)
    names = {extension.name for extension in extensions}
    # In a tree that was built before, setuptools and ninja judge by the times of files.
    if len(extensions) < 2 or len(names) < len(extensions) or Path(command.build_temp).exists():
        return False
    sources: list[Path] = []
    for extension in extensions:
        if extension.optional or type(extension).__name__ != "Extension":
            return False
        sources += map(Path, extension.sources)
    if not all(source.suffix in _PLAIN_SOURCES for source in sources):
        return False
    if not _uses_ninja(command.compiler):
        return True
    objects = {source.resolve().with_suffix("") for source in sources}
    run_ninja = getattr(sys.modules.get(_TORCH), "_run_ninja_build", None)
    return len(objects) == len(sources) and _is_known(run_ninja)


def _uses_ninja(compiler: Any) -> bool:
    return _package_of(compiler.compile) == "torch"


def _name_of_call(compiler: Any) -> str:
    """Return the name of the method that runs a command, which setuptools has changed."""
    return "call" if hasattr(compiler, "call") else "spawn"


def _package_of(function: object) -> str:
    module: str = getattr(function, "__globals__", {}).get("__name__", "")
    return module.partition(".")[0]


def _is_known(function: object) -> bool:
    """Whether `function`, and any function that it wraps, is from one of the known packages."""
    functions = [function]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            if callable(cell.cell_contents):
                functions.append(cell.cell_contents)
    return all(_package_of(each) in _KNOWN_PACKAGES for each in functions)


@contextmanager
def _overlapping(compiler: Any) -> Iterator[None]:
    """Run the compiler's commands in the background, and wait for them at the end of the block."""
    commands = _Commands(_jobs())
    name = _name_of_call(compiler)
    changes: list[tuple[object, str, object]] = [
        (compiler, name, partial(commands.start_call, getattr(compiler, name))),
        # Otherwise a link is skipped if its old objects, which are being replaced, are not newer.
        (compiler, "force", True),
    ]
    if _uses_ninja(compiler):
        changes.append((sys.modules[_TORCH], "_run_ninja_build", commands.start_ninja))
    originals = [(owner, key, getattr(owner, key)) for owner, key, _ in changes]
    for change in changes:
        setattr(*change)
    try:
        yield
    finally:
        for original in originals:
            setattr(*original)
        commands.finish()
