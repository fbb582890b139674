"""The plumbing that differs between Linux and Windows: programs, links, shells and variables."""

import io
import os
import re
import shlex
import shutil
import signal
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import replacing, write_script
from gpuwheel.core.host import Command, until


class OperatingSystem(ABC):
    """The operating system that gpuwheel itself runs on. `SYSTEM` is the current one."""

    scripts: str  # the folder of an environment's programs
    program_suffix: str
    path_separator: str
    default_python: str
    stop_signals: tuple[str, ...]  # how CI and a closed terminal stop a run
    has_unix_sockets: bool
    removes_read_only_files: bool
    needed_variables: tuple[str, ...]  # globs of those without which ordinary programs fail

    def program(self, folder: Path, name: str) -> Path:
        return folder / f"{name}{self.program_suffix}"

    def python_of(self, venv: PurePath) -> str:
        return str(venv / self.scripts / f"python{self.program_suffix}")

    def essentials(self, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Return the few variables of `environ` without which a program cannot start."""
        kept = {}
        for name, value in environ.items():
            if any(fnmatchcase(name, glob) for glob in self.needed_variables):
                kept[name] = value
        return kept

    def interrupt_on_stop(self) -> None:
        """Treat each of the `stop_signals` like Ctrl-C, unless the caller has it ignored."""
        for name in self.stop_signals:
            stop = signal.Signals[name]
            if signal.getsignal(stop) is not signal.SIG_IGN:
                signal.signal(stop, signal.default_int_handler)

    @abstractmethod
    def site_packages(self, venv: Path) -> Path: ...

    @abstractmethod
    def link(self, path: Path, target: Path) -> None:
        """Make `path` a link to `target`, which exists. Removing it leaves `target` alone."""

    @abstractmethod
    def write_python_program(self, path: Path, script: Path, arguments: Sequence[str]) -> None:
        """Write a program that runs `script` in a bare Python, with `arguments` before its own."""

    @abstractmethod
    def shell(self, flags: str, script: str, *arguments: str) -> list[str]:
        """Return a command that runs `script` in a POSIX shell.

        Commands in the settings are written for that shell on every system.
        """

    @abstractmethod
    def as_typed(self, words: Sequence[str]) -> list[str]:
        """Return a command that runs `words` as a prompt would, even if it is a script."""

    @abstractmethod
    def split(self, line: str) -> list[str]:
        """Split a command line into words."""

    @abstractmethod
    def limited(self, command: Command, seconds: float, *, says_so: bool = False) -> Command:
        """Return `command`, changed so that it fails after `seconds`."""


class Posix(OperatingSystem):
    scripts = "bin"
    program_suffix = ""
    path_separator = ":"
    default_python = "python3"
    stop_signals = ("SIGTERM", "SIGHUP")
    has_unix_sockets = True
    removes_read_only_files = True
    needed_variables = ()

    def site_packages(self, venv: Path) -> Path:
        return next(venv.glob("lib/python3*/site-packages"))

    def link(self, path: Path, target: Path) -> None:
        path.symlink_to(target)

    def write_python_program(self, path: Path, script: Path, arguments: Sequence[str]) -> None:
        command = shlex.join([sys.executable, "-IS", str(script), *arguments])
        write_script(path, f'exec {command} "$@"')

    def shell(self, flags: str, script: str, *arguments: str) -> list[str]:
        return ["sh", flags, script, *arguments]

    def as_typed(self, words: Sequence[str]) -> list[str]:
        return self.shell("-c", 'exec "$@"', "gpuwheel", *words)

    def split(self, line: str) -> list[str]:
        return shlex.split(line)

    def limited(self, command: Command, seconds: float, *, says_so: bool = False) -> Command:
        timeout = ["timeout"]
        if says_so:
            timeout.append("-v")
        return replace(command, argv=[*timeout, "-k5", str(seconds), *command.argv])


class Windows(OperatingSystem):
    scripts = "Scripts"
    program_suffix = ".exe"
    path_separator = ";"
    default_python = "python"
    stop_signals = ("SIGTERM", "SIGBREAK")
    has_unix_sockets = False
    removes_read_only_files = False
    needed_variables = (
        *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "TEMP", "TMP"),
        *("USERNAME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA"),
        *("PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*"),
        *("PROCESSOR_*", "NUMBER_OF_PROCESSORS"),
    )

    def site_packages(self, venv: Path) -> Path:
        return venv / "Lib" / "site-packages"

    def link(self, path: Path, target: Path) -> None:
        """Make a junction or a hard link, since a symbolic link needs a privilege.

        On a disk that has neither, make a copy.
        """
        target = path.parent / target
        if not target.is_dir():
            return _share(target, path)
        if sys.platform == "win32":
            import _winapi

            with suppress(OSError):
                return _winapi.CreateJunction(str(target), str(path))
        shutil.copytree(target, path, copy_function=_share, dirs_exist_ok=True)
        return None

    def write_python_program(self, path: Path, script: Path, arguments: Sequence[str]) -> None:
        """Write an .exe, since build tools start nothing else.

        It is made as pip makes them, from a stub, a #! line and a zip file.
        """
        import zipfile
        from importlib.resources import files

        main = (
            f"import runpy, sys; sys.argv[:1] = {[str(script), *arguments]!a}; "
            "runpy.run_path(sys.argv[0], run_name='__main__')"
        )
        zipped = io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as archive:
            archive.writestr("__main__.py", main)
        stub = (files("distlib") / "t64.exe").read_bytes()
        with replacing(path) as temporary:
            temporary.write_bytes(stub + f'#!"{sys.executable}" -IS\n'.encode() + zipped.getvalue())

    def shell(self, flags: str, script: str, *arguments: str) -> list[str]:
        """Use the shell of Git for Windows.

        Git's programs must hide Windows' `bash`, `find` and `sort`, but its `link` must not hide
        MSVC's. So PATH starts with the folder of `cl`, and then Git's.
        """
        set_path = 'cl=$(command -v cl) || :; PATH="${cl:+${cl%/*}:}/usr/bin:$PATH"'
        return [str(_find_git_shell()), flags, f"{set_path}; {script}", *arguments]

    def as_typed(self, words: Sequence[str]) -> list[str]:
        return list(words)

    def split(self, line: str) -> list[str]:
        """Split by Windows' rules, in which a backslash escapes only a double quote."""

        def unquoted(match: re.Match[str]) -> str:
            return match[1][: len(match[1]) // 2] + '"' * (len(match[1]) % 2)

        words = re.findall(r'(?:\\[\\"]|"(?:\\[\\"]|[^"])*"?|\S)+', line)
        return [re.sub(r'(\\*)"', unquoted, word) for word in words]

    def limited(self, command: Command, seconds: float, *, says_so: bool = False) -> Command:
        return replace(command, watch=until(seconds))


def path_to_own_programs() -> str:
    """Return a PATH that starts with the programs that were installed with gpuwheel on Linux."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        os.environ.get("PATH", ""),
    ]
    return os.pathsep.join(folders)


def _find_git_shell() -> Path:
    homes: list[Path] = []
    git = shutil.which("git")
    if git:
        homes += Path(git).parents[:3]
    homes.append(Path(os.environ.get("PROGRAMFILES", ""), "Git"))
    for home in homes:
        shell = home / "usr" / "bin" / "sh.exe"
        if shell.is_file():
            return shell
    raise GpuwheelError(
        "there is no shell for the commands in the settings",
        "Install Git for Windows, which brings one.",
    )


def _share(target: Path | str, path: Path | str) -> None:
    """Make a hard link, or a copy where that fails."""
    try:
        os.link(target, path)
    except OSError:
        shutil.copy2(target, path)


SYSTEM: OperatingSystem = Windows() if sys.platform == "win32" else Posix()
