"""Updates the torch entries and MSVC ranges of compat.toml from the package index.

The index shows releases, their Pythons, and the CUDA of its own wheels. It does not show PyTorch's
other builds, so a new series is marked `partial` until someone has filled those in.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError
from gpuwheel.core.versions import Python, Release
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.http import open_remote
from gpuwheel.net.uv import Uv, binaries_for

DATA = Path(__file__).resolve().parents[1] / "src" / "gpuwheel" / "core" / "data" / "compat.toml"

Wheels = Mapping[
    Release, Mapping[str, set[Python]]
]  # for each release, the Pythons of each machine

# Final releases only: no rc, dev or +cpu.
_WHEEL = re.compile(
    r"\btorch-(\d+\.\d+\.\d+)(?:-\d\w*)?-cp\d+-(cp3\d+t?)m?-[\w.]*linux[\w.]*_(x86_64|aarch64)\.whl"
)


def read_wheels(listing: str) -> Wheels:
    """The Linux wheels that pip's log names."""
    wheels: dict[Release, dict[str, set[Python]]] = defaultdict(
        lambda: {"x86_64": set(), "aarch64": set()}
    )
    for line in listing.splitlines():
        if "yanked" not in line and (match := _WHEEL.search(line)):
            wheels[Release.parse(match[1])][match[3]].add(Python.parse(match[2]))
    return {release: machines for release, machines in wheels.items() if machines["x86_64"]}


def read_cuda(pins: str) -> Release | None:
    """The CUDA of a torch, from the pins of its requirements."""
    match = re.search(r"(?m)^nvidia-cuda-runtime(?:-cu\d+)?==(\d+\.\d+)", pins)
    return Release.parse(match[1]) if match else None


def refreshed(text: str, wheels: Wheels, cuda_of: Callable[[Release], Release | None]) -> str:
    """Return `text` with what `wheels` adds.

    No release or Python is removed, since PyTorch's index has more than this one.
    """
    document: Any = tomlkit.parse(text)
    known = tomllib.loads(text)["torch"]
    oldest = min(map(Release.parse, known))
    for series in sorted({release.series for release in wheels if release.series >= oldest}):
        shown = {
            release: machines for release, machines in wheels.items() if release.series == series
        }
        if str(series) not in known:
            previous = document["torch"][
                str(max(s for s in map(Release.parse, document["torch"]) if s < series))
            ]
            entry = _new_entry(shown[max(shown)], previous)
            document["torch"][str(series)] = entry
        _update(document["torch"][str(series)], shown, cuda_of)
    pythons = {
        Python(p.minor)
        for r, machines in wheels.items()
        if r.series >= oldest
        for p in machines["x86_64"]
    }
    newest = Python.parse(document["python"][-1])
    document["python"].extend(_names(python for python in pythons if python > newest))
    return tomlkit.dumps(document)


def _names(pythons: Iterable[Python]) -> list[str]:
    return [
        str(python)
        for python in sorted(pythons, key=lambda python: (python.free_threaded, python.minor))
    ]


def _new_entry(machines: Mapping[str, set[Python]], previous: Any) -> Any:
    entry = tomlkit.table()
    entry.update({"releases": [], "python": []})
    if x86_only := machines["x86_64"] - machines["aarch64"]:
        entry["python-x86-only"] = _names(x86_only)
    entry["pypi-cuda"] = str(previous["pypi-cuda"])
    entry.append(tomlkit.key(["cuda", "linux_x86_64"]), [])
    entry["rocm"] = list(map(str, previous["rocm"]))
    entry["rocm"].comment("not seen; carried over")
    entry.update({"cxx11-abi": True, "partial": True})
    return entry.add(tomlkit.nl())


def _update(entry: Any, shown: Wheels, cuda_of: Callable[[Release], Release | None]) -> None:
    old = entry.unwrap()
    releases = sorted({*map(Release.parse, old["releases"]), *shown})
    pythons, cudas = {}, {}
    for release in releases:
        is_new = str(release) not in old["releases"]
        facts = old | old.get("patch", {}).get(str(release), {})
        listed = set() if is_new else set(map(Python.parse, facts["python"]))
        pythons[release] = _names(listed | shown.get(release, {}).get("x86_64", set()))
        # Asking costs a resolution, and the answer for a settled release never changes.
        asked = cuda_of(release) if release in shown and (is_new or old.get("partial")) else None
        cudas[release] = str(asked or facts["pypi-cuda"])
    _put(entry, "releases", list(map(str, releases)))
    _put_per_release(entry, "python", pythons)
    _put_per_release(entry, "pypi-cuda", cudas)
    if missing := set(cudas.values()) - set(old["cuda"]["linux_x86_64"]):
        entry["cuda"]["linux_x86_64"].extend(sorted(missing, key=Release.parse))


def _put(table: Any, key: str, value: object) -> None:
    if table[key] != value:  # an assignment would lay an equal list out anew
        table[key] = value


def _put_per_release(entry: Any, key: str, values: Mapping[Release, object]) -> None:
    """Give the series its newest release's value, and a `patch` key to each that differs."""
    patches = entry.unwrap().get("patch", {})
    newest = values[max(values)]
    _put(entry, key, newest)
    for release, value in values.items():
        if key in patches.get(str(release), {}):
            _put(entry["patch"][str(release)], key, value)
        elif value != newest:
            entry.append(tomlkit.key(["patch", str(release), key]), value)


def read_msvc(uv: Uv, series: Release) -> list[int] | None:
    """Return the bounds of _MSC_VER in a toolkit's host_config.h for Windows.

    Return None if the index lacks that toolkit.
    """
    name = "nvidia-cuda-crt" if series.major >= 13 else f"nvidia-cuda-nvcc-cu{series.major}"
    try:
        (package,) = uv.resolve(
            [f"{name}=={series}.*"], ["--no-deps", *binaries_for(Platform.WIN_AMD64)]
        )
    except CommandError:
        return None
    with open_remote(package.url) as file, zipfile.ZipFile(file) as wheel:
        header = wheel.read(
            next(member for member in wheel.namelist() if member.endswith("crt/host_config.h"))
        )
    (bounds,) = re.findall(rb"#if _MSC_VER < (\d+) \|\| _MSC_VER >= (\d+)", header)
    return list(map(int, bounds))


def with_msvc(text: str, msvc_of: Callable[[Release], list[int] | None]) -> str:
    document: Any = tomlkit.parse(text)
    for series, entry in document["cuda"].items():
        if bounds := msvc_of(Release.parse(series)):
            _put(entry, "msvc", bounds)
    return tomlkit.dumps(document)


def _ask(*argv: str, stdin: str = "") -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(argv)} failed:\n{done.stderr}")
    return done.stdout


def main() -> None:
    # Only at this verbosity does pip also name the files for other Pythons and machines.
    wheels = read_wheels(_ask(sys.executable, "-m", "pip", "index", "versions", "torch", "-vv"))
    if not wheels:
        raise SystemExit("pip named no wheel of torch: has the form of its log changed?")

    def cuda_of(release: Release) -> Release | None:
        python = min(wheels[release]["x86_64"]).release
        target = f"--python-version={python}", "--python-platform=x86_64-manylinux_2_34"
        cuda = read_cuda(
            _ask(
                find_uv_bin(), "pip", "compile", "--quiet", *target, "-", stdin=f"torch=={release}"
            )
        )
        print(
            f"torch {release}: "
            + (f"CUDA {cuda}" if cuda else "requires no CUDA runtime; check its pypi-cuda")
        )
        return cuda

    before = DATA.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as cache:
        after = with_msvc(
            refreshed(before, wheels, cuda_of), partial(read_msvc, Uv(LocalHost(), Path(cache)))
        )
    DATA.write_text(after, encoding="utf-8")
    print(
        f"{DATA.name} {'is up to date' if after == before else 'has changed'}; "
        f"the newest torch is {max(wheels)}"
    )


if __name__ == "__main__":
    main()
