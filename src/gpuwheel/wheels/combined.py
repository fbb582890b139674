"""The list of builds in a combined wheel, and each build as a wheel of its own.

The list is a stored format: docs/reference/combined-wheel.md describes it.
"""

import copy
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from packaging.specifiers import SpecifierSet

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.linkage import origin_entry, relative_folders
from gpuwheel.wheels.metadata import with_header
from gpuwheel.wheels.wheel import BUILDS_FILE, Member, Wheel

FORMAT = 1


@dataclass(frozen=True)
class Build:
    """One labelled wheel's part in a combined wheel."""

    name: str  # An example is cu130-torch2.11.
    cell: Cell
    wheel: str  # This is the labelled wheel's file name.
    sha256: str
    torch: SpecifierSet  # The loader takes this build for these versions of torch.
    cxx11_abi: bool | None  # It is None on Windows, which has one C++ ABI.
    requires: Sequence[str]  # These are the labelled wheel's requirements.
    extra: str  # This extra of the combined wheel has what only some builds require, if any.
    # For each path that depends on the build, this has where the build's file is stored, or None
    # if the build has no such file. Both paths are relative to site-packages.
    files: Mapping[str, str | None]


@dataclass(frozen=True)
class Contents:
    """What a combined wheel says about itself."""

    loader: str  # This is the package that chooses the build. The builds' files are below it.
    added: Sequence[str]  # These are the other files that no labelled wheel had.
    builds: Sequence[Build]  # The oldest torch comes first.

    def to_text(self) -> str:
        builds = []
        for build in self.builds:
            builds.append(
                {
                    "name": build.name,
                    "cell": build.cell.to_json(),
                    "wheel": build.wheel,
                    "sha256": build.sha256,
                    "torch": str(build.torch),
                    "cxx11_abi": build.cxx11_abi,
                    "requires": list(build.requires),
                    "extra": build.extra,
                    "files": dict(sorted(build.files.items())),
                }
            )
        fields = {"format": FORMAT, "loader": self.loader, "added": sorted(self.added)}
        return json.dumps(fields | {"builds": builds}, indent=2) + "\n"


def parse_contents(text: str, owner: str) -> Contents:
    """Parse the list of builds. `owner` names its wheel or package in an error."""
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise UsageError(f"{owner} was combined by a newer gpuwheel", "Upgrade gpuwheel.")
        builds = [_parse_build(build) for build in data["builds"]]
        if not builds:
            raise ValueError("no builds")
        return Contents(str(data["loader"]), [str(path) for path in data["added"]], builds)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{owner} is damaged: its {BUILDS_FILE} cannot be read") from None


def _parse_build(data: dict[str, Any]) -> Build:
    files = {}
    for path, stored in data["files"].items():
        files[path] = None if stored is None else str(stored)
    try:
        WheelName.parse(data["wheel"])
    except GpuwheelError as error:
        raise ValueError(error.message) from None
    return Build(
        name=str(data["name"]),
        cell=Cell.from_json(data["cell"]),
        wheel=data["wheel"],
        sha256=str(data["sha256"]),
        torch=SpecifierSet(data["torch"]),
        cxx11_abi=data["cxx11_abi"],
        requires=[str(line) for line in data["requires"]],
        extra=str(data["extra"]),
        files=files,
    )


def contents_of(wheel: Wheel) -> Contents | None:
    """Return the builds of a combined wheel, or None for any other wheel."""
    if BUILDS_FILE not in wheel.info:
        return None
    return parse_contents(wheel.info[BUILDS_FILE], wheel.path.name)


def wheel_of(wheel: Wheel, contents: Contents, build: Build) -> Wheel:
    """Return one build as a plain wheel, with its labelled name and its own requirements.

    Its members are the combined wheel's, at the paths where the project looks for them. It exists
    only in memory: its `path` and `size` are still those of the combined wheel, and it has no
    RECORD.
    """
    by_name = {member.info.filename: member for member in wheel.members}
    members = []
    for path, member in by_name.items():
        is_added = path in contents.added or path.startswith(f"{contents.loader}/")
        if not is_added and path not in build.files:
            members.append(member)
    for path, stored in build.files.items():
        if stored in by_name:
            members.append(_moved_back(by_name[stored], path, contents.loader))

    name = WheelName.parse(build.wheel)
    metadata = with_header(wheel.info.get("METADATA", ""), "Version", [name.version])
    metadata = with_header(metadata, "Requires-Dist", build.requires)
    info = {"METADATA": metadata, "WHEEL": wheel.info.get("WHEEL", "")}
    return replace(wheel, name=name, members=members, info=info)


def weights(wheel: Wheel, contents: Contents) -> dict[str, int]:
    """Return how many bytes smaller the wheel would be without each build, by the build's name."""
    sizes = {member.info.filename: member.info.compress_size for member in wheel.members}
    found = {}
    for build in contents.builds:
        own = set(build.files.values())
        for other in contents.builds:
            if other is not build:
                own -= set(other.files.values())
        found[build.name] = sum(sizes.get(stored, 0) for stored in own if stored)
    return found


def loader_name(distribution: str) -> str:
    """Return the name of the package that holds a project's builds."""
    return "_" + re.sub(r"\W", "_", distribution) + "_builds"


def _moved_back(member: Member, path: str, loader: str) -> Member:
    info = copy.copy(member.info)
    info.filename = path
    binary = member.binary and _binary_at(member.binary, PurePosixPath(path), loader)
    return replace(member, info=info, binary=binary)


def _binary_at(binary: Binary, path: PurePosixPath, loader: str) -> Binary:
    """Return the binary as if it lay at `path`, with an RPATH that leads to the same places."""
    if not binary.elf:
        return replace(binary, path=path)
    entries = []
    for folder in relative_folders(binary.elf.rpath, posixpath.dirname(binary.path)):
        if not folder.startswith(f"{loader}/"):
            entries.append(origin_entry(folder, posixpath.dirname(path)))
    return replace(binary, path=path, linkage=replace(binary.elf, rpath=tuple(entries)))
