"""Reads and rewrites the METADATA and WHEEL files of an unpacked wheel."""

import re
from collections.abc import Iterable, Sequence
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import parse_tag

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.archive import WheelName, dist_info


def read_requirements(folder: Path) -> list[Requirement]:
    """Return the requirements of an unpacked wheel."""
    headers = HeaderParser().parsestr((dist_info(folder) / "METADATA").read_text(encoding="utf-8"))
    lines = headers.get_all("Requires-Dist", [])
    try:
        return [Requirement(" ".join(line.split())) for line in lines]
    except InvalidRequirement as error:
        raise GpuwheelError(f"the wheel has an invalid requirement: {error}") from None


def stamp(folder: Path, name: WheelName, requirements: Sequence[Requirement]) -> None:
    """Write a new name and new requirements into an unpacked wheel.

    Everything in it must agree with its file name: pip refuses a wheel that was only renamed.
    """
    info = dist_info(folder)
    tags = parse_tag(f"{name.python}-{name.abi}-{name.platform}")
    set_header(info / "METADATA", "Version", [name.version])
    set_header(info / "METADATA", "Requires-Dist", requirements)
    set_header(info / "WHEEL", "Tag", sorted(map(str, tags)))
    set_header(info / "WHEEL", "Build", [name.build] if name.build else [])
    data = info.with_suffix(".data")
    if data.is_dir():
        data.rename(folder / f"{name.stem}.data")
    info.rename(folder / f"{name.stem}.dist-info")


def set_header(file: Path, key: str, values: Iterable[object]) -> None:
    file.write_bytes(with_header(file.read_bytes().decode(), key, values).encode())


def with_header(text: str, key: str, values: Iterable[object]) -> str:
    """Replace all the headers named `key`, at the place of the first, or else add them at the end.

    This edits the text itself, since the email package would fold and re-encode the other headers.
    """
    head, _, body = text.replace("\r\n", "\n").partition("\n\n")
    to_add = [f"{key}: {value}" for value in values]
    headers = []
    for header in re.findall(r"(?m)^\S.*(?:\n[ \t].*)*", head):  # A header may have several lines.
        if header.lower().startswith(f"{key.lower()}:"):
            headers += to_add
            to_add = []
        else:
            headers.append(header)
    text = "\n".join(headers + to_add) + "\n"
    if body:
        text += f"\n{body}"
    return text
