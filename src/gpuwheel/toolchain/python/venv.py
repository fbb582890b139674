"""The virtual environment that one cell is built in."""

import importlib.metadata
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_link
from gpuwheel.net.uv import Uv
from gpuwheel.toolchain.tools import Interpreter

# setuptools takes these from the flags that each Python was built with. One fixed set lets Pythons
# share objects, and leaves out conda's linker (which cannot use the sysroot), its RPATH, -flto and -g.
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

_NOT_FOR_A_FILE = (
    "--prerelease",
    "--allow-insecure-host",
)  # uv takes these on its command line only


@dataclass(frozen=True)
class Venv:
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
        """Make an environment that borrows the packages in `torch_site`, which is shared and so never changed."""
        uv.run(
            ["venv", "--quiet", "--allow-existing", "--python", python.executable, folder],
            "making an environment",
        )
        venv = cls(uv, folder, torch_site is not None)
        shutil.copyfile(Path(__file__).with_name("startup.py"), venv.site / "_gpuwheel_startup.py")
        config_vars = (
            {} if python.executable.suffix == ".exe" else CONFIG_VARS
        )  # MSVC's flags are setuptools' own
        lines = [
            f"import _gpuwheel_startup as s; s.start({config_vars!a}, {list(map(str, stubs))!a})"
        ]
        if torch_site:
            lines.append(f"import sys; sys.path.append({str(torch_site)!a})")
            remove_link(venv.site / "torch")
            SYSTEM.link(
                venv.site / "torch", torch_site / "torch"
            )  # CMake looks for it in site-packages
        (venv.site / "gpuwheel.pth").write_text(
            "".join(f"{line}\n" for line in lines), encoding="ascii"
        )
        return venv

    @property
    def python(self) -> Path:
        return Path(SYSTEM.python_of(self.folder))

    @property
    def site(self) -> Path:
        return SYSTEM.site_packages(self.folder)

    def install(
        self, requirements: Sequence[str], constraints: Sequence[str], env: Mapping[str, str]
    ) -> None:
        """Install `requirements`. Where the environment has a torch, none of them can bring another.

        Options of a requirements file may be among them, and apply to all.
        """
        names = [line for line in requirements if not line.startswith("-")]
        if not names:
            return
        flags = [line for line in requirements if line.startswith(_NOT_FOR_A_FILE)]
        if any(line.startswith("--extra-index-url") for line in requirements):
            # uv would stop at the first index that has the name, and PyTorch's has old releases of much.
            flags.append("--index-strategy=unsafe-first-match")
        files = {
            "in": [line for line in requirements if line not in flags],
            "limits": constraints,
            "out": ["torch"] if self.borrows_torch else [],
        }
        arguments = ["-r", "in", "-c", "limits", "--excludes", "out", *dict.fromkeys(flags)]
        self.uv.run(
            ["pip", "install", "--quiet", "--python", self.python, *arguments],
            f"installing the build requirements {', '.join(names)}",
            files=files,
            env=env,
        )

    def pins(self) -> list[str]:
        return sorted(
            f"{d.name}=={d.version}"
            for d in importlib.metadata.distributions(path=[str(self.site)])
        )
