"""PyPI and GitHub, under `--for`"""

import re
from collections import Counter
from collections.abc import Iterator

from packaging.metadata import Metadata

from gpuwheel.checks.rule import Fault, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import units
from gpuwheel.wheels.archive import own_name
from gpuwheel.wheels.combined import weights
from gpuwheel.wheels.wheel import Wheel

_MIB = 1 << 20
_PYPI_PLATFORM = re.compile(
    r"any|win(32|_amd64|_arm64)|macosx_\w+|(many|musl)linux(1|2010|2014|_\d+_\d+)_\w+"
)
_DATA_DESCRIPTOR = 8  # A flag of a zip member.
_FIX_FOR_PYPI = (
    "Drop architectures or pass -Xfatbin=-compress-all. "
    "If PyPI has raised your limit, waive this rule."
)
_FIX_FOR_GITHUB = "Drop architectures, pass -Xfatbin=-compress-all, or keep the file on S3."


def _too_large(checked: WheelUnderCheck, message: str, usual_fix: str) -> str | Fault:
    """Add to a message about size what takes the most room.

    For a wheel with several builds, the advice to leave some out comes before `usual_fix`.
    """
    wheel, contents = checked.wheel, checked.contents
    message += _largest_targets(wheel)
    if contents is None or len(contents.builds) == 1:
        return message
    by_build = weights(wheel, contents)
    lines = [message]
    for name, weight in by_build.items():
        lines.append(f"{name} weighs {units.size(weight)}")
    lines.append(f"the builds share {units.size(wheel.size - sum(by_build.values()))}")
    last = contents.builds[-1]
    glob = f"*-torch{last.cell.torch}-{last.cell.accelerator}-*"
    fix = (
        "To leave builds out, take them out of the matrix, as with `exclude`. "
        "Then build again, or run `gpuwheel combine` with an `--only` for each that stays. "
        f"`--only '{glob}'` keeps {last.name}."
    )
    return Fault("\n".join(lines), f"{fix}\n{usual_fix}")


def _largest_targets(wheel: Wheel) -> str:
    """Return the end of a message about size, which says what takes the most room."""
    sizes: Counter[str] = Counter()
    for binary in wheel.binaries:
        for image in binary.images:
            target = f"PTX {image.arch}" if image.kind == "ptx" else image.arch.long_name
            sizes[target] += image.size
    if not sizes:
        return ""
    largest = [f"{target} {size / _MIB:.0f} MiB" for target, size in sizes.most_common()]
    return f"; unpacked, its GPU code has {some(largest, 5)}"


@rule("error", fix=_FIX_FOR_PYPI, whole_file=True)
def pypi_size(checked: WheelUnderCheck) -> Iterator[str | Fault]:
    """The file is larger than PyPI's default limit of 100 MiB."""
    wheel = checked.wheel
    if "pypi" in checked.expectations.destinations and wheel.size > 100 * _MIB:
        message = f"the wheel has {wheel.size / _MIB:.1f} MiB, and PyPI takes 100"
        yield _too_large(checked, message, _FIX_FOR_PYPI)


@rule(
    "error",
    fix="Send PyPI the combined wheel of `combine = true`, or else one variant, built with "
    '`local-version = ""`.',
    whole_file=True,
)
def pypi_label(checked: WheelUnderCheck) -> Iterator[str]:
    """The version has a label (a local version, such as `+cu128`), which PyPI refuses."""
    if "pypi" in checked.expectations.destinations and checked.wheel.name.version.local:
        yield f"PyPI refuses the label in {checked.wheel.name.version}"


@rule(
    "error",
    fix="Build the wheel with `gpuwheel build`, or correct the project's metadata.",
    whole_file=True,
)
def pypi_refusal(checked: WheelUnderCheck) -> Iterator[str]:
    """PyPI refuses the wheel's name, platform tag, metadata or zip format."""
    if "pypi" in checked.expectations.destinations:
        yield from _name_faults(checked.wheel)
        yield from _metadata_faults(checked.wheel)
        yield from _zip_faults(checked.wheel)


def _name_faults(wheel: Wheel) -> Iterator[str]:
    refused = [tag for tag in wheel.name.platform.split(".") if not _PYPI_PLATFORM.fullmatch(tag)]
    if refused:
        yield f"PyPI refuses the platform tag {some(refused)}"
    if wheel.name.variant:
        yield f"PyPI refuses the variant label {wheel.name.variant} after the tags"
    file_name = own_name(wheel.path)
    if not file_name.startswith(f"{wheel.name.distribution}-"):
        yield f"PyPI wants the file name to start with {wheel.name.distribution}"
    expected_folder = "-".join(file_name.split("-")[:2]) + ".dist-info"
    if expected_folder not in wheel.info_folders:
        folders = some(wheel.info_folders) or "none"
        yield f"PyPI looks for the folder {expected_folder}, and the wheel has {folders}"


def _metadata_faults(wheel: Wheel) -> Iterator[str]:
    headers = wheel.metadata
    try:
        Metadata.from_email(wheel.info.get("METADATA", ""))
    except ExceptionGroup as group:
        for error in group.exceptions[:3]:
            yield f"PyPI refuses METADATA: {error}"
    by_url = [requirement.name for requirement in wheel.requirements if requirement.url]
    if by_url:
        yield f"PyPI refuses requirements by address: {some(by_url)}"
    if len(headers.get("Summary", "")) > 512:
        yield "PyPI refuses a Summary of more than 512 characters"
    if "License" in headers and "License-Expression" in headers:
        yield "PyPI refuses License together with License-Expression"
    if headers.get("Metadata-Version", "") >= "2.4":
        present = set()
        for member in wheel.members:
            present.add(member.info.filename.partition(".dist-info/licenses/")[2])
        missing = [name for name in headers.get_all("License-File", []) if name not in present]
        if missing:
            yield f"PyPI wants {some(missing)} in the folder licenses of the dist-info"


def _zip_faults(wheel: Wheel) -> Iterator[str]:
    for member in wheel.members:
        if member.info.flag_bits & _DATA_DESCRIPTOR or member.info.comment:
            name = member.info.filename
            yield f"PyPI refuses zip members with a data descriptor or a comment, such as {name}"
            break
    unpacked = sum(member.info.file_size for member in wheel.members)
    if unpacked > max(64 * _MIB, 50 * wheel.size):
        yield (
            "PyPI refuses a wheel that unpacks to more than 50 times its size, "
            f"as this does ({unpacked:,} bytes)"
        )


@rule("error", fix=_FIX_FOR_GITHUB, whole_file=True)
def github_size(checked: WheelUnderCheck) -> Iterator[str | Fault]:
    """The file is too large for a GitHub release, whose assets must be smaller than 2 GiB."""
    wheel = checked.wheel
    if "github" in checked.expectations.destinations and wheel.size >= 2048 * _MIB:
        message = f"the wheel has {wheel.size:,} bytes, and GitHub takes under 2 GiB"
        yield _too_large(checked, message, _FIX_FOR_GITHUB)


@rule(
    "error",
    fix="Use a version without an epoch, and the file name that the build gave.",
    whole_file=True,
)
def github_name(checked: WheelUnderCheck) -> Iterator[str]:
    """GitHub would replace characters in the file name, and installers would then refuse it."""
    if "github" not in checked.expectations.destinations:
        return
    replaced = re.findall(r"[^A-Za-z0-9_.+@-]", own_name(checked.wheel.path))
    if replaced:
        yield f"GitHub would replace {some(map(repr, replaced))} in the file name"
