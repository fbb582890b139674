"""The virtual environment that one cell is built in."""

import importlib.metadata
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_link
from gpuwheel.net.uv import Uv, with_further_indexes
from gpuwheel.sources.project import requirement_name
from gpuwheel.sources.uv_sources import UvSources
from gpuwheel.toolchain.tools import Interpreter

# setuptools takes these from the flags that each Python was built with. One fixed set lets Pythons
# share object files. It also leaves out conda's linker (which cannot use the sysroot), conda's
# RPATH, -flto and -g.
CONFIG_VARS = {
    "CC": "gcc",
    "CXX": "g++",
    "AR": "ar",
    "CFLAGS": "-fno-strict-overflow -DNDEBUG -O3 -Wall",
    "OPT": "",
    "CPPFLAGS": "",
    "LDFLAGS": "",
    "LDSHARED": "gcc -shared",
    "LDCXXSHARED": "g++ -shared",
}

# uv does not accept these in a requirements file.
_COMMAND_LINE_OPTIONS = ("--prerelease", "--allow-insecure-host")
# uv reads sources only from a project. In its own working folder, that would configure all of uv.
_SOURCES_FILE = "sources/pyproject.toml"


@dataclass(frozen=True)
class Venv:
    """A virtual environment, which may see a torch that is installed elsewhere."""

    uv: Uv
    folder: Path
    borrows_torch: bool = False

    @classmethod
    def create(
        cls,
        uv: Uv,
        folder: Path,
        python: Interpreter,
        torch_site: Path | None = None,
        stubs: Sequence[Path] = (),
    ) -> Self:
        """Make an environment that sees the packages in `torch_site`, but never changes them.

        Other cells share that folder. The libraries in `stubs` are loaded before torch is imported.
        """
        uv.run(
            ["venv", "--quiet", "--allow-existing", "--python", python.executable, folder],
            "making an environment",
        )
        venv = cls(uv, folder, torch_site is not None)
        for name in ("startup.py", "overlap.py"):
            shutil.copyfile(Path(__file__).with_name(name), venv.site / f"_gpuwheel_{name}")
        # On Windows, setuptools has its own flags for MSVC.
        config_vars = {} if python.executable.suffix == ".exe" else CONFIG_VARS
        stub_names = list(map(str, stubs))
        pth = f"import _gpuwheel_startup as s; s.start({config_vars!a}, {stub_names!a})\n"
        if torch_site:
            pth += f"import sys; sys.path.append({str(torch_site)!a})\n"
            # CMake looks for torch in site-packages.
            remove_link(venv.site / "torch")
            SYSTEM.link(venv.site / "torch", torch_site / "torch")
        (venv.site / "gpuwheel.pth").write_text(pth, encoding="ascii")
        return venv

    @property
    def python(self) -> Path:
        return Path(SYSTEM.python_of(self.folder))

    @property
    def site(self) -> Path:
        return SYSTEM.site_packages(self.folder)

    def install(
        self,
        requirements: Sequence[str],
        constraints: Sequence[str],
        env: Mapping[str, str],
        sources: UvSources | None = None,
        warn: Callable[[str], None] = lambda _text: None,
    ) -> None:
        """Install `requirements`. If the environment has a torch, none of them can bring another.

        The options of a requirements file may be among them, and apply to all of them.
        """
        names = [line for line in requirements if not line.startswith("-")]
        if not names:
            return
        flags = [line for line in requirements if line.startswith(_COMMAND_LINE_OPTIONS)]
        if any(line.startswith("--extra-index-url") for line in requirements):
            # uv would stop at the first index that has a package, and PyTorch's index has old
            # releases of many packages.
            flags.append("--index-strategy=unsafe-first-match")
        files = {
            "in": [line for line in requirements if line not in flags],
            "limits": constraints,
            "out": ["torch"] if self.borrows_torch else [],
        }
        arguments = ["-r", "in", "-c", "limits", "--excludes", "out", *dict.fromkeys(flags)]
        if sources and sources.by_package:
            sourced = [line for line in names if requirement_name(line) in sources.by_package]
            files["in"] = [line for line in files["in"] if line not in sourced]
            files[_SOURCES_FILE] = [_project_with(sourced, sources)]
            arguments += ["-r", _SOURCES_FILE]
            # uv would not notice that a file other than pyproject.toml has changed.
            arguments += [f"--reinstall-package={name}" for name in sources.local]

        def install_from(indexes: Sequence[str]) -> None:
            self.uv.run(
                ["pip", "install", "--quiet", "--python", self.python, *arguments],
                f"installing the build requirements {', '.join(names)}",
                files=files,
                env=env,
                indexes=indexes,
            )

        with_further_indexes(install_from, warn)

    def commits(self) -> list[str]:
        """Return NAME@COMMIT for each package that was installed from git."""
        commits = []
        for package in importlib.metadata.distributions(path=[str(self.site)]):
            origin = json.loads(package.read_text("direct_url.json") or "{}")
            if "vcs_info" in origin:
                commits.append(
                    f"{requirement_name(package.name)}@{origin['vcs_info']['commit_id']}"
                )
        return sorted(commits)

    def pins(self) -> list[str]:
        """Return a pin for each package that is installed in the environment itself."""
        packages = importlib.metadata.distributions(path=[str(self.site)])
        return sorted(f"{package.name}=={package.version}" for package in packages)


def _project_with(requirements: Sequence[str], sources: UvSources) -> str:
    """Return the pyproject.toml of a project that takes `requirements` from `sources`."""
    import tomlkit  # Few builds need it.

    project = {"name": "gpuwheel-build-requirements", "version": "0", "dependencies": requirements}
    uv = {"workspace": {}, "sources": sources.by_package, "index": sources.indexes}
    return tomlkit.dumps({"project": project, "tool": {"uv": uv}})
