"""Finds the installed versions of MSVC, chooses one for a CUDA toolkit, and activates it."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import compat
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.versions import Release

_INSTALL = 'In the Visual Studio Installer, add the component "MSVC C++ x64/x86 build tools"'
# The paths come in variables, since cmd would read the file in the console's code page.
_ACTIVATE = """\
@call "%GPUWHEEL_VCVARS%" x64 -vcvars_ver={version} 1>&2
@"%GPUWHEEL_PYTHON%" -I -c "import json, os; print(json.dumps(dict(os.environ)))"
"""


@dataclass(frozen=True, order=True)
class Toolset:
    """One version of MSVC, such as 14.44.35207, in one installation of Visual Studio."""

    version: Release
    studio: Path

    @property
    def msc_ver(self) -> int:
        """The value of _MSC_VER, by which nvcc accepts or refuses a toolset."""
        return 1900 + self.version.parts[1]

    @property
    def cl(self) -> Path:
        return self.studio / "VC/Tools/MSVC" / str(self.version) / "bin/Hostx64/x64/cl.exe"

    @property
    def pin(self) -> str:
        return f"msvc={self.version}"


def installed_toolsets(host: Host, environ: Mapping[str, str] = os.environ) -> list[Toolset]:
    """Return the toolsets of every Visual Studio on the machine."""
    programs = environ.get("PROGRAMFILES(X86)", "")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    if not vswhere.is_file():
        return []
    command = Command([vswhere, "-products", "*", "-format", "json", "-utf8"])
    listing = run_checked(host, command, "asking vswhere")
    studios = json.loads(listing.removeprefix("\ufeff"))
    return toolsets_in(Path(studio["installationPath"]) for studio in studios)


def toolsets_in(studios: Iterable[Path]) -> list[Toolset]:
    """Return the toolsets in these installations of Visual Studio, oldest first."""
    toolsets = []
    for studio in studios:
        for folder in studio.glob("VC/Tools/MSVC/*"):
            if not re.fullmatch(r"14\.[1-9]\d\.\d+", folder.name):
                continue
            version = Release(tuple(map(int, folder.name.split("."))))
            toolset = Toolset(version, studio)
            if toolset.cl.is_file():  # A toolset that was removed can leave its folder behind.
                toolsets.append(toolset)
    return sorted(toolsets)


def choose_toolset(
    toolsets: Sequence[Toolset], toolkit: Release | None, locked: Sequence[str] = ()
) -> Toolset:
    """Return the newest toolset that the CUDA `toolkit` accepts and the `locked` pins allow.

    nvcc has a flag that makes it accept any MSVC, but the code that it then compiles can crash.
    """
    installed = ", ".join(str(toolset.version) for toolset in toolsets) or "none"
    pins = [pin for pin in locked if pin.startswith("msvc=")]
    if pins:
        toolsets = [toolset for toolset in toolsets if toolset.pin == pins[0]]
        if not toolsets:
            version = pins[0].removeprefix("msvc=")
            raise GpuwheelError(
                f"the record names MSVC {version}; this machine has {installed}",
                f"{_INSTALL} of that version.",
            )
    if not toolsets:
        raise GpuwheelError("MSVC is not installed", f"{_INSTALL}.")

    facts = compat.cuda_facts(toolkit) if toolkit else None
    if facts is None:
        return max(toolsets)
    accepted = [toolset for toolset in toolsets if toolset.msc_ver in facts.msvc]
    if accepted:
        return max(accepted)
    oldest = f"14.{facts.msvc[0] - 1900}"
    newest = f"14.{facts.msvc[-1] - 1900}"
    raise GpuwheelError(
        f"CUDA {toolkit} needs MSVC {oldest} to {newest}; this machine has {installed}",
        f"{_INSTALL} of such a version, which can stand beside the others. Or use another CUDA.",
    )


def activate(host: Host, toolset: Toolset) -> dict[str, str]:
    """Return the variables that vcvarsall sets. PATH has only the folders that it adds."""
    system = Path(os.environ["SYSTEMROOT"], "System32")
    before = SYSTEM.essentials() | {
        "PATH": str(system),
        "GPUWHEEL_VCVARS": str(toolset.studio / "VC/Auxiliary/Build/vcvarsall.bat"),
        "GPUWHEEL_PYTHON": sys.executable,
        "VSCMD_SKIP_SENDTELEMETRY": "1",
    }
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as folder:
        script = _ACTIVATE.format(version=toolset.version)
        Path(folder, "activate.bat").write_text(script, encoding="ascii")
        command = Command([system / "cmd.exe", "/d", "/c", r".\activate.bat"], Path(folder), before)
        result = host.run(command)
    after = {} if result.status else json.loads(result.stdout)

    # vcvarsall ends with status 0 after some of its failures.
    if after.get("VCTOOLSVERSION") != str(toolset.version) or not sdk_version(after):
        message = f"vcvarsall.bat did not set up MSVC {toolset.version} and a Windows SDK"
        last_lines = result.stderr.decode(errors="replace").strip().splitlines()[-4:]
        raise GpuwheelError("\n".join([message, *last_lines]), f'{_INSTALL} and a "Windows SDK".')

    added = [entry for entry in after["PATH"].split(os.pathsep) if entry and entry != str(system)]
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    return changed | {"PATH": os.pathsep.join(added)}


def sdk_version(variables: Mapping[str, str]) -> str:
    """Return the version of the Windows SDK that vcvarsall chose, or "" if it found none."""
    return variables.get("WINDOWSSDKVERSION", "").strip("\\")
