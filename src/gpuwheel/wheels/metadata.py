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
    headers = HeaderParser().parsestr((dist_info(folder) / "METADATA").read_text(encoding="utf-8"))
    try:
        return [
            Requirement(" ".join(line.split())) for line in headers.get_all("Requires-Dist", [])
        ]
    except InvalidRequirement as error:
        raise GpuwheelError(f"the wheel has an invalid requirement: {error}") from None


def stamp(folder: Path, name: WheelName, requirements: Sequence[Requirement]) -> None:
    """Make everything in the wheel agree with `name`: pip refuses one that was only renamed."""
    info = dist_info(folder)
    _set_header(info / "METADATA", "Version", [name.version])
    _set_header(info / "METADATA", "Requires-Dist", requirements)
    _set_header(
        info / "WHEEL",
        "Tag",
        sorted(map(str, parse_tag(f"{name.python}-{name.abi}-{name.platform}"))),
    )
    _set_header(info / "WHEEL", "Build", filter(None, [name.build]))
    if (data := info.with_suffix(".data")).is_dir():
        data.rename(folder / f"{name.stem}.data")
    info.rename(folder / f"{name.stem}.dist-info")


def _set_header(file: Path, key: str, values: Iterable[object]) -> None:
    """Edit the text itself: the email package would fold and re-encode the headers around it."""
    head, _, body = file.read_bytes().decode().replace("\r\n", "\n").partition("\n\n")
    fields = re.findall(r"(?m)^\S.*(?:\n[ \t].*)*", head)
    is_old = [field.lower().startswith(f"{key.lower()}:") for field in fields]
    position = is_old.index(True) if any(is_old) else len(fields)
    kept = [field for field, old in zip(fields, is_old, strict=True) if not old]
    kept[position:position] = (f"{key}: {value}" for value in values)
    file.write_bytes(("\n".join(kept) + "\n" + (f"\n{body}" if body else "")).encode())
