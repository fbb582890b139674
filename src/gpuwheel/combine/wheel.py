"""Writes one combined wheel."""

import calendar
import itertools
import os
import pprint
import re
import shutil
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from gpuwheel.combine.entries import Entries
from gpuwheel.combine.groups import Group
from gpuwheel.combine.limits import data_files, file_warnings, require_choosable
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.combine.requirements import Merged, extra_of, merge_requirements
from gpuwheel.combine.storage import File, Storage
from gpuwheel.combine.torches import served_torches, torch_specifier
from gpuwheel.core import compat
from gpuwheel.core.cell import Platform
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.system import path_to_own_programs
from gpuwheel.ledger.copies import checked_copy
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.matrix.combining import build_name
from gpuwheel.wheels import archive, loader, metadata
from gpuwheel.wheels.choice import conditions_of, torch_build_of
from gpuwheel.wheels.combined import Build, Contents, loader_name
from gpuwheel.wheels.wheel import BUILDS_FILE


@dataclass(frozen=True)
class Written:
    """A combined wheel in a scratch folder, and what its maker should know about it."""

    path: Path
    contents: Contents
    warnings: Sequence[str]


def write_combined(group: Group, scratch: Path, host: Host) -> Written:
    """Combine the group's wheels, or raise CannotCombine."""
    wheels = {build_name(wheel.cell): wheel for wheel in group.wheels}
    package = loader_name(group.name.distribution)
    _require_same_project(group.wheels)
    requirements = merge_requirements(group.wheels)

    folders = {name: _unpack(wheel, scratch / "builds" / name) for name, wheel in wheels.items()}
    storage = Storage({name: _tree(wheel) for name, wheel in wheels.items()}, package)
    require_choosable(storage, folders)
    folder = scratch / "combined"
    _store(storage, folders, folder)
    _patch_libraries(storage, folder, host)
    data = data_files(storage)
    entries = Entries(folder, storage, package)
    entries.write(has_data=bool(data))

    builds = [_build(name, wheel, storage, requirements) for name, wheel in wheels.items()]
    _require_distinct(builds)
    contents = Contents(package, [*_copy_loader(folder, package), *entries.added], builds)
    project = group.wheels[-1].wheel.metadata["Name"]
    table = {
        "name": project,
        "version": str(group.name.version),
        "has_data": bool(data),
        "shims": entries.shims,
        "builds": [_row(build, storage) for build in builds],
    }
    _start_loader(folder / package, table)
    _write_metadata(folder, group, contents, requirements)
    path = scratch / str(group.name)
    archive.pack(folder, path, epoch=_epoch(group.wheels))
    warnings = [*file_warnings(storage, entries.shims), *requirements.warnings(project)]
    return Written(path, contents, warnings)


def _require_same_project(wheels: Sequence[RecordedWheel]) -> None:
    """Raise unless the wheels have one source, and agree in what installers read."""
    first = wheels[0]
    for wheel in wheels[1:]:
        pair = f"{first.path.name} and {wheel.path.name}"
        if first.build and wheel.build and first.build.commit != wheel.build.commit:
            raise CannotCombine(
                f"{pair} were built from different commits", "Build them again from one."
            )
        if _entry_points(first) != _entry_points(wheel):
            raise CannotCombine(
                f"{pair} have different entry points, which an installer reads before any import",
                "Give every build the same entry points.",
            )
        if first.wheel.metadata["Requires-Python"] != wheel.wheel.metadata["Requires-Python"]:
            raise CannotCombine(f"{pair} differ in Requires-Python", "Give every build the same.")


def _entry_points(recorded: RecordedWheel) -> list[str]:
    name = f"{recorded.wheel.info_folders[0]}/entry_points.txt"
    return [member.digest for member in recorded.wheel.members if member.info.filename == name]


def _place(member: str) -> str:
    """Return a member's path without the version, which is part of two folders' names."""
    path = str(archive.installed_path(member)).removeprefix("/")
    return re.sub(r"^[^/]+(\.data|\.dist-info)/", r"wheel\1/", path)


def _is_described_once(path: str) -> bool:
    """Whether the newest build's file stands for all, since no running code depends on it."""
    return path.startswith("wheel.dist-info/") or path.endswith(".pyi")


def _unpack(recorded: RecordedWheel, folder: Path) -> Path:
    """Unpack a wheel, with each file at its `_place`."""
    as_packed = folder.with_name("packed")
    with checked_copy(recorded.path, recorded.path.name, recorded.sha256) as copy:
        archive.unpack(copy, as_packed)
    for member in recorded.wheel.members:
        _move(as_packed / member.info.filename, folder / _place(member.info.filename))
    shutil.rmtree(as_packed)
    return folder


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _tree(recorded: RecordedWheel) -> dict[str, File]:
    tree = {}
    for member in recorded.wheel.members:
        path = _place(member.info.filename)
        if not _is_described_once(path):
            is_executable = bool(member.info.external_attr >> 16 & stat.S_IXUSR)
            tree[path] = File(member.digest, is_executable, member.binary)
    return tree


def _store(storage: Storage, folders: Mapping[str, Path], folder: Path) -> None:
    """Move each file from the unpacked builds to where the combined wheel keeps it."""
    for copy in storage.copies:
        _move(folders[copy.builds[0]] / copy.path, folder / copy.stored)
    chosen = set(storage.paths)
    for unpacked in folders.values():  # The newest build comes last, so its files stay.
        for file in sorted(unpacked.rglob("*")):
            path = file.relative_to(unpacked).as_posix()
            if file.is_file() and path not in chosen:
                _move(file, folder / path)


def _patch_libraries(storage: Storage, folder: Path, host: Host) -> None:
    """Let each stored library find, from its new folder, what it found from its old one."""
    env = {**os.environ, "PATH": path_to_own_programs()}
    preloaded: set[str] = set()
    for build in storage.trees:
        preloaded.update(*storage.preloads_of(build).values())
    for copy in storage.copies:
        binary = storage.file_of(copy).binary
        if not binary or not binary.elf:
            continue
        changes = []
        rpath = storage.rpath_of(copy)
        if rpath:
            kind = [] if binary.elf.is_runpath else ["--force-rpath"]
            changes.append([*kind, "--set-rpath", ":".join(rpath)])
        if copy.stored in preloaded:  # Its users find it by this name among the loaded libraries.
            changes.append(["--set-soname", binary.path.name])
        for flags in changes:
            command = Command(["patchelf", *flags, folder / copy.stored], env=env)
            run_checked(host, command, f"moving {copy.path}")


def _build(name: str, recorded: RecordedWheel, storage: Storage, requirements: Merged) -> Build:
    cell = recorded.cell
    return Build(
        name=name,
        cell=cell,
        wheel=recorded.path.name,
        sha256=recorded.sha256,
        torch=served_torches(recorded),
        cxx11_abi=None if cell.platform is Platform.WIN_AMD64 else compat.cxx11_abi(cell),
        requires=recorded.wheel.requirement_lines,
        extra=extra_of(cell) if extra_of(cell) in requirements.by_extra else "",
        files=storage.files_of(name),
    )


def _require_distinct(builds: Sequence[Build]) -> None:
    """Raise if two builds fit the same torches, since the loader would always take one of them."""
    for first, second in itertools.combinations(builds, 2):
        if conditions_of(first) | {"name": ""} == conditions_of(second) | {"name": ""}:
            raise CannotCombine(
                f"the builds {first.name} and {second.name} are for the same torch, "
                f"torch{first.torch} for {torch_build_of(first).title}",
                "Leave one of them out, with `exclude` or --only.",
            )


def _row(build: Build, storage: Storage) -> dict[str, object]:
    """Return all that the loader needs to know of a build."""
    bounds = sorted(map(str, build.torch), reverse=True)
    title = f"torch{','.join(bounds)} for {torch_build_of(build).title}"
    if build.cxx11_abi is not None:
        title += f", with the {'new' if build.cxx11_abi else 'old'} C++ ABI"
    loading = {"files": dict(build.files), "preload": storage.preloads_of(build.name)}
    return {**conditions_of(build), "title": title, "extra": build.extra, **loading}


def _copy_loader(folder: Path, package: str) -> list[str]:
    """Copy the loader's modules into the wheel, and return their paths there."""
    (folder / package).mkdir(exist_ok=True)
    paths = []
    for module in sorted(Path(loader.__file__).parent.glob("*.py")):
        path = f"{package}/{module.name}"
        # Reading it as text gives the same line ends on every system.
        (folder / path).write_bytes(module.read_text(encoding="utf-8").encode())
        paths.append(path)
    return paths


def _start_loader(package: Path, table: Mapping[str, Any]) -> None:
    call = f"\n\nstart(\n{pprint.pformat(dict(table), width=100, sort_dicts=False)}\n)\n"
    with (package / "__init__.py").open("ab") as file:
        file.write(call.encode())


def _write_metadata(folder: Path, group: Group, contents: Contents, requirements: Merged) -> None:
    info = archive.dist_info(folder)
    (info / BUILDS_FILE).write_bytes(contents.to_text().encode())
    own_extras = group.wheels[-1].wheel.metadata.get_all("Provides-Extra", [])
    extras = dict.fromkeys([*own_extras, *requirements.by_extra])
    metadata.set_header(info / "METADATA", "Provides-Extra", extras)
    on_torch = Requirement(f"torch{torch_specifier([build.torch for build in contents.builds])}")
    metadata.stamp(folder, group.name, [on_torch, *requirements.lines()])


def _epoch(wheels: Sequence[RecordedWheel]) -> int:
    """Return the time that the labelled wheels give their files."""
    return max(calendar.timegm(wheel.wheel.members[0].info.date_time) for wheel in wheels)
