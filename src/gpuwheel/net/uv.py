"""Runs uv, which is how gpuwheel resolves and installs anything from a package index."""

import os
import re
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError
from gpuwheel.core.files import is_writable
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.versions import Python
from gpuwheel.net.network import NoNetwork, is_offline, run_fetching
from gpuwheel.net.pip_settings import further_index_options
from gpuwheel.net.uv_cache import temporary_cache

# Python 3.11 shows other threads this table while it is still filling it, which fails find_uv_bin.
# Every command that has threads imports this module before it starts them.
sysconfig.get_config_vars()

# These would send uv to another environment or another torch than the one that it is given.
_DROPPED = ("UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND", "VIRTUAL_ENV", "PYTHONPATH")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Package:
    """A resolved package and the best file for it."""

    name: str
    version: str
    url: str
    sha256: str

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Uv:
    """The uv program, with gpuwheel's own cache folder."""

    host: Host
    cache_folder: Path

    @property
    def cache(self) -> Path:
        """The cache to give to uv.

        Offline, a read-only cache is still used, since it holds all that there is.
        """
        if is_offline() and not is_writable(self.cache_folder):
            return temporary_cache(self.cache_folder)
        return self.cache_for_new_wheels

    @property
    def cache_for_new_wheels(self) -> Path:
        """A cache that uv can add to. It is temporary if the real one is read-only."""
        if is_writable(self.cache_folder):
            return self.cache_folder
        return temporary_cache()

    def run(
        self,
        arguments: Sequence[str | Path],
        what: str,
        *,
        files: Mapping[str, Iterable[str]] | None = None,
        env: Mapping[str, str] | None = None,
        uploads: bool = False,
        indexes: Sequence[str] = (),
    ) -> str:
        """Run uv in a new folder, away from any project, and return its output.

        The folder holds only `files`, which gives the lines of each by name. With `uploads`, a
        failure is never reported as a download that lacked the network. `indexes` are options of a
        requirements file. They may hold passwords, so they stay off the command line.
        """
        given = env or os.environ
        variables = {name: value for name, value in given.items() if name not in _DROPPED}
        variables |= {
            "UV_CACHE_DIR": str(self.cache),
            "UV_PYTHON_DOWNLOADS": "never",
            "NO_COLOR": "1",
            "UV_PYTHON": sys.executable,  # With this, uv needs no interpreter on PATH.
        }
        if indexes:
            files = {**(files or {}), "indexes.txt": indexes}
            arguments = [*arguments, "--constraints=indexes.txt"]
            # Like pip, take the best version of all indexes.
            variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
        with tempfile.TemporaryDirectory(prefix="gpuwheel-uv-") as folder:
            if not _can_enter_home():  # uv would fail when it looks for its own Pythons there.
                variables.setdefault("UV_PYTHON_INSTALL_DIR", str(Path(folder, "pythons")))
            for name, lines in (files or {}).items():
                text = "".join(f"{line}\n" for line in lines)
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_text(text, encoding="utf-8")
            command = Command([find_uv_bin(), *arguments], Path(folder), variables)
            if uploads:
                return run_checked(self.host, command, what)
            return run_fetching(self.host, command, what)

    def pins(self, requirements: Sequence[str], options: Sequence[str | Path]) -> dict[str, str]:
        """Return the version of each package that `requirements` need, reading only metadata."""
        text = self.run(
            ["pip", "compile", "--quiet", "--no-generate-hashes", *options, "requirements.in"],
            f"resolving {', '.join(requirements)}",
            files={"requirements.in": requirements},
        )
        return dict(re.findall(r"(?m)^([\w.-]+)(?:\[.*\])?==(\S+)", text))

    def resolve(
        self,
        requirements: Sequence[str],
        options: Sequence[str | Path],
        *,
        config: Sequence[str] = (),
        indexes: Sequence[str] = (),
    ) -> list[Package]:
        """Resolve as `pins` does, and return each package with its file.

        uv downloads every file for which the index gives no hash.
        """
        text = self.run(
            ["pip", "compile", "--quiet", "--format=pylock.toml", *options, "requirements.in"],
            f"resolving {', '.join(requirements)}",
            files={"requirements.in": requirements, "uv.toml": config},
            indexes=indexes,
        )
        return [_package(entry) for entry in tomllib.loads(text).get("packages", [])]

    def install_into(
        self, folder: Path, pins: Sequence[str], options: Sequence[str | Path]
    ) -> None:
        """Unpack exactly `pins` into a plain folder."""
        arguments = [
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--link-mode=hardlink",  # Symbolic links would break when the cache is cleaned.
            f"--target={folder}",
            *options,
            "-r",
            "pins.txt",
        ]
        self.run(arguments, f"fetching {', '.join(pins)}", files={"pins.txt": pins})


def with_further_indexes(
    attempt: Callable[[Sequence[str]], _Result], warn: Callable[[str], None]
) -> _Result:
    """Call `attempt` with the indexes that pip has besides its main one, as `Uv.run` takes them.

    Like pip, this goes on without one that is down. They are only for the packages that a project
    or a user names: another index could have any build of torch.
    """
    indexes = further_index_options(os.environ)
    while True:
        try:
            return attempt(indexes)
        except (NoNetwork, CommandError) as error:
            down = [option for option in indexes if _is_down(option, error)]
            if not down:
                raise
        for option in down:
            warn(f"going on without {_address_in(option)} of pip's settings, which does not answer")
            indexes.remove(option)


def _address_in(option: str) -> str:
    """Return the web address in an option, without its scheme and credentials, or else ""."""
    match = re.search(r"=https?://(?:[^/]*@)?(\S*[^/\s])", option)
    return match[1] if match else ""


def _is_down(option: str, error: NoNetwork | CommandError) -> bool:
    address = _address_in(option)
    if not address:
        return False
    # Only the list of files counts here. Like pip, this does not pass over a file that is refused.
    page = re.escape(address)
    if option.startswith("--find-links"):
        refusal = rf"Failed to read `--find-links` URL: \S*[/@]{page}/?\s"
    else:
        refusal = rf"client error .* for url \(\S*[/@]{page}/[\w.-]+/\)"
    if re.search(refusal, f"{error.output}\n"):
        return True
    if not (isinstance(error, NoNetwork) or "server error" in error.output):
        return False
    return is_offline() or re.search(rf"[/@]{page}[/`)\s]", error.output) is not None


def _can_enter_home() -> bool:
    # Unlike those of pathlib, these functions never raise.
    return os.path.isdir(os.path.expanduser("~/."))  # noqa: PTH111, PTH112


def binaries_for(platform: Platform) -> list[str]:
    """Return the options that choose the wheels of `platform`, whatever this machine is."""
    if platform is Platform.WIN_AMD64:
        name = "x86_64-pc-windows-msvc"
    else:
        name = f"{platform.machine}-manylinux_2_28"
    return [f"--python-platform={name}", "--only-binary=:all:"]


def as_pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def python_request(python: Python) -> str:
    """Return the text that asks uv for exactly this Python.

    From 3.13 on, uv may answer a plain version with a free-threaded interpreter.
    """
    if python.free_threaded or python.minor < 13:
        return str(python)
    return f"{python}+gil"


def _package(entry: Mapping[str, Any]) -> Package:
    """Read one package of a pylock.toml, taking its first wheel or else its sdist."""
    file = entry["wheels"][0] if "wheels" in entry else entry.get("sdist", {})
    url = file.get("url") or Path(file.get("path", "")).absolute().as_uri()
    sha256 = file.get("hashes", {}).get("sha256", "")
    return Package(entry["name"], entry.get("version", ""), url, sha256)
