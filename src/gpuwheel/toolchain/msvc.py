"""Finds the newest MSVC that a toolkit accepts. Microsoft's licence does not let gpuwheel fetch one."""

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
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import HostCompiler

_INSTALL = 'In the Visual Studio Installer, add the component "MSVC C++ x64/x86 build tools"'
# The paths come in variables, since cmd would read the file in the console's code page.
_ACTIVATE = """\
@call "%GPUWHEEL_VCVARS%" x64 -vcvars_ver={version} 1>&2
@"%GPUWHEEL_PYTHON%" -I -c "import json, os; print(json.dumps(dict(os.environ)))"
"""


@dataclass(frozen=True, order=True)
class Toolset:
    version: Release  # 14.44.35207
    studio: Path

    @property
    def msc_ver(self) -> int:
        return 1900 + self.version.parts[1]

    @property
    def cl(self) -> Path:
        return self.studio / "VC/Tools/MSVC" / str(self.version) / "bin/Hostx64/x64/cl.exe"


def find_msvc(store: ToolStore, toolkit: Release | None) -> HostCompiler:
    toolset = choose_toolset(installed_toolsets(store.host), toolkit, store.locked.get("msvc", ()))
    variables = activate(store.host, toolset)
    sdk = variables["WINDOWSSDKVERSION"].strip("\\")
    pins = [f"msvc={toolset.version}", f"windows-sdk={sdk}"]
    return HostCompiler(toolset.cl, toolset.cl, {}, pins, family="msvc", variables=variables)


def installed_toolsets(host: Host, environ: Mapping[str, str] = os.environ) -> list[Toolset]:
    vswhere = Path(
        environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe"
    )
    if not vswhere.is_file():
        return []
    listing = run_checked(
        host, Command([vswhere, "-products", "*", "-format", "json", "-utf8"]), "asking vswhere"
    )
    return toolsets_in(
        Path(studio["installationPath"]) for studio in json.loads(listing.removeprefix("\ufeff"))
    )


def toolsets_in(studios: Iterable[Path]) -> list[Toolset]:
    """One that was removed can leave its folder behind, without the compiler."""
    toolsets = (
        Toolset(Release(tuple(map(int, folder.name.split(".")))), studio)
        for studio in studios
        for folder in studio.glob("VC/Tools/MSVC/*")
        if re.fullmatch(r"14\.[1-9]\d\.\d+", folder.name)
    )
    return sorted(toolset for toolset in toolsets if toolset.cl.is_file())


def choose_toolset(
    toolsets: Sequence[Toolset], toolkit: Release | None, locked: Sequence[str] = ()
) -> Toolset:
    """nvcc has a flag to take any MSVC, but what it then compiles can crash."""
    have = ", ".join(str(toolset.version) for toolset in toolsets) or "none"
    pin = next((pin.removeprefix("msvc=") for pin in locked if pin.startswith("msvc=")), None)
    if pin and not (toolsets := [toolset for toolset in toolsets if str(toolset.version) == pin]):
        raise GpuwheelError(
            f"the record names MSVC {pin}; this machine has {have}", f"{_INSTALL} of that version."
        )
    if not toolsets:
        raise GpuwheelError("MSVC is not installed", f"{_INSTALL}.")
    if not (toolkit and (facts := compat.cuda_facts(toolkit))):
        return max(toolsets)
    if accepted := [toolset for toolset in toolsets if toolset.msc_ver in facts.msvc]:
        return max(accepted)
    oldest, newest = (f"14.{msc_ver - 1900}" for msc_ver in (facts.msvc[0], facts.msvc[-1]))
    raise GpuwheelError(
        f"CUDA {toolkit} needs MSVC {oldest} to {newest}; this machine has {have}",
        f"{_INSTALL} of such a version, which can stand beside the others. Or use another CUDA.",
    )


def activate(host: Host, toolset: Toolset) -> dict[str, str]:
    """The variables that vcvarsall sets for `toolset`. PATH has only the folders that it adds."""
    system = Path(os.environ["SYSTEMROOT"], "System32")
    given = SYSTEM.essentials() | {
        "PATH": str(system),
        "GPUWHEEL_VCVARS": str(toolset.studio / "VC/Auxiliary/Build/vcvarsall.bat"),
        "GPUWHEEL_PYTHON": sys.executable,
        "VSCMD_SKIP_SENDTELEMETRY": "1",
    }
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as folder:
        Path(folder, "activate.bat").write_text(
            _ACTIVATE.format(version=toolset.version), encoding="ascii"
        )
        result = host.run(
            Command([system / "cmd.exe", "/d", "/c", r".\activate.bat"], Path(folder), given)
        )
    after = {} if result.status else json.loads(result.stdout)
    # It ends with status 0 after some of its failures.
    if after.get("VCTOOLSVERSION") != str(toolset.version) or not after.get(
        "WINDOWSSDKVERSION", ""
    ).strip("\\"):
        said = result.stderr.decode(errors="replace").strip().splitlines()[-4:]
        raise GpuwheelError(
            "\n".join(
                [f"vcvarsall.bat did not set up MSVC {toolset.version} and a Windows SDK", *said]
            ),
            f'{_INSTALL} and a "Windows SDK".',
        )
    path = [entry for entry in after["PATH"].split(os.pathsep) if entry and entry != str(system)]
    changed = {name: value for name, value in after.items() if given.get(name) != value}
    return changed | {"PATH": os.pathsep.join(path)}
