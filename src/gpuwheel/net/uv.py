"""uv: the one way in which gpuwheel asks Python package indexes for anything."""

import os
import re
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.files import is_writable
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.versions import Python
from gpuwheel.net.network import is_offline, run_fetching
from gpuwheel.net.uv_cache import temporary_cache

# Python 3.11 shows other threads this table while it is still filling it, which fails find_uv_bin.
# Every command that has threads imports this module before it starts them.
sysconfig.get_config_vars()

# These would send uv to another environment or another torch than the one that it is given.
_DROPPED = ("UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND", "VIRTUAL_ENV", "PYTHONPATH")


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
    host: Host
    cache_folder: Path

    @property
    def cache(self) -> Path:
        """Offline, what a read-only cache holds is all that there is, and nothing new can come."""
        if is_offline() and not is_writable(self.cache_folder):
            return temporary_cache(self.cache_folder)
        return self.cache_for_new_wheels

    @property
    def cache_for_new_wheels(self) -> Path:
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
    ) -> str:
        """Run uv in a new folder that holds only `files` (their lines, by name), away from any project."""
        variables = {k: v for k, v in (env or os.environ).items() if k not in _DROPPED}
        variables |= {
            "UV_CACHE_DIR": str(self.cache),
            "UV_PYTHON_DOWNLOADS": "never",
            "NO_COLOR": "1",
        }
        variables["UV_PYTHON"] = (
            sys.executable
        )  # where no interpreter is named, none need be on PATH
        with tempfile.TemporaryDirectory(prefix="gpuwheel-uv-") as folder:
            if not _can_enter_home():  # where uv would fail to look for its own Pythons
                variables.setdefault("UV_PYTHON_INSTALL_DIR", str(Path(folder, "pythons")))
            for name, lines in (files or {}).items():
                Path(folder, name).write_text(
                    "".join(f"{line}\n" for line in lines), encoding="utf-8"
                )
            return (run_checked if uploads else run_fetching)(
                self.host, Command([find_uv_bin(), *arguments], Path(folder), variables), what
            )

    def pins(self, requirements: Sequence[str], options: Sequence[str | Path]) -> dict[str, str]:
        """Return the version of each package that `requirements` lead to. Only metadata is read."""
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
    ) -> list[Package]:
        """Like `pins`, with the files. uv downloads each one whose index gives no hash for it."""
        text = self.run(
            ["pip", "compile", "--quiet", "--format=pylock.toml", *options, "requirements.in"],
            f"resolving {', '.join(requirements)}",
            files={"requirements.in": requirements, "uv.toml": config},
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
            "--link-mode=hardlink",  # symbolic links would break when the cache is cleaned
            f"--target={folder}",
            *options,
            "-r",
            "pins.txt",
        ]
        self.run(arguments, f"fetching {', '.join(pins)}", files={"pins.txt": pins})


def _can_enter_home() -> bool:
    return os.path.isdir(os.path.expanduser("~/."))  # noqa: PTH111, PTH112 (never raise)


def binaries_for(platform: Platform) -> list[str]:
    """The options that choose the wheels of `platform`, whatever this machine is."""
    name = (
        "x86_64-pc-windows-msvc"
        if platform is Platform.WIN_AMD64
        else f"{platform.machine}-manylinux_2_28"
    )
    return [f"--python-platform={name}", "--only-binary=:all:"]


def as_pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def python_request(python: Python) -> str:
    """From 3.13 on, uv may take a free-threaded interpreter for a plain version."""
    return str(python) if python.free_threaded or python.minor < 13 else f"{python}+gil"


def _package(entry: Mapping[str, Any]) -> Package:
    file = entry["wheels"][0] if "wheels" in entry else entry.get("sdist", {})
    url = file.get("url") or Path(file.get("path", "")).absolute().as_uri()
    return Package(
        entry["name"], entry.get("version", ""), url, file.get("hashes", {}).get("sha256", "")
    )
