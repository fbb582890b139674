"""PyPI and GitHub, under `--for`"""

import re
from collections import Counter
from collections.abc import Iterator

from packaging.metadata import Metadata

from gpuwheel.checks.rule import rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.archive import own_name

_MIB = 1 << 20
_PYPI_PLATFORM = re.compile(
    r"any|win(32|_amd64|_arm64)|macosx_\w+|(many|musl)linux(1|2010|2014|_\d+_\d+)_\w+"
)
_DATA_DESCRIPTOR = 8


def _largest_targets(checked: WheelUnderCheck) -> str:
    sizes: Counter[str] = Counter()
    for binary in checked.binaries:
        for image in binary.images:
            sizes[f"PTX {image.arch}" if image.kind == "ptx" else image.arch.long_name] += (
                image.size
            )
    largest = some((f"{target} {size / _MIB:.0f} MiB" for target, size in sizes.most_common()), 5)
    return f"; unpacked, its GPU code has {largest}" if sizes else ""


@rule(
    "error",
    fix="Drop architectures or pass -Xfatbin=-compress-all. If PyPI has raised your limit, waive this rule.",
)
def pypi_size(checked: WheelUnderCheck) -> Iterator[str]:
    """The file is larger than PyPI's default limit of 100 MiB."""
    if "pypi" in checked.expectations.destinations and checked.wheel.size > 100 * _MIB:
        yield f"the wheel has {checked.wheel.size / _MIB:.1f} MiB, and PyPI takes 100{_largest_targets(checked)}"


@rule(
    "error",
    fix='Build one variant with `local-version = ""` for PyPI, and keep the others on an index of your own.',
)
def pypi_label(checked: WheelUnderCheck) -> Iterator[str]:
    """PyPI refuses a version with a label."""
    if "pypi" in checked.expectations.destinations and checked.wheel.name.version.local:
        yield f"PyPI refuses the label in {checked.wheel.name.version}"


@rule("error", fix="Build the wheel with `gpuwheel build`, or correct the project's metadata.")
def pypi_refusal(checked: WheelUnderCheck) -> Iterator[str]:
    """PyPI refuses the wheel's name, platform tag, metadata or zip format."""
    if "pypi" not in checked.expectations.destinations:
        return
    wheel = checked.wheel
    if refused := [
        tag for tag in wheel.name.platform.split(".") if not _PYPI_PLATFORM.fullmatch(tag)
    ]:
        yield f"PyPI refuses the platform tag {some(refused)}"
    if wheel.name.variant:
        yield f"PyPI refuses the variant label {wheel.name.variant} after the tags"
    if not own_name(wheel.path).startswith(f"{wheel.name.distribution}-"):
        yield f"PyPI wants the file name to start with {wheel.name.distribution}"
    if (
        literal := "-".join(own_name(wheel.path).split("-")[:2]) + ".dist-info"
    ) not in wheel.info_folders:
        yield f"PyPI looks for the folder {literal}, and the wheel has {some(wheel.info_folders) or 'none'}"
    yield from _metadata_faults(checked)
    if odd := [
        m.info.filename
        for m in wheel.members
        if m.info.flag_bits & _DATA_DESCRIPTOR or m.info.comment
    ]:
        yield f"PyPI refuses zip members with a data descriptor or a comment, such as {odd[0]}"
    if (unpacked := sum(member.info.file_size for member in wheel.members)) > max(
        64 * _MIB, 50 * wheel.size
    ):
        yield f"PyPI refuses a wheel that unpacks to more than 50 times its size, as this does ({unpacked:,} bytes)"


def _metadata_faults(checked: WheelUnderCheck) -> Iterator[str]:
    wheel, headers = checked.wheel, checked.wheel.metadata
    try:
        Metadata.from_email(wheel.info.get("METADATA", ""))
    except ExceptionGroup as group:
        yield from (f"PyPI refuses METADATA: {error}" for error in group.exceptions[:3])
    if by_address := [requirement.name for requirement in wheel.requirements if requirement.url]:
        yield f"PyPI refuses requirements by address: {some(by_address)}"
    if len(headers.get("Summary", "")) > 512:
        yield "PyPI refuses a Summary of more than 512 characters"
    if "License" in headers and "License-Expression" in headers:
        yield "PyPI refuses License together with License-Expression"
    if headers.get("Metadata-Version", "") >= "2.4":
        names = {
            member.info.filename.partition(".dist-info/licenses/")[2] for member in wheel.members
        }
        if missing := [name for name in headers.get_all("License-File", []) if name not in names]:
            yield f"PyPI wants {some(missing)} in the folder licenses of the dist-info"


@rule("error", fix="Drop architectures, pass -Xfatbin=-compress-all, or keep the file on S3.")
def github_size(checked: WheelUnderCheck) -> Iterator[str]:
    """A release asset must be smaller than 2 GiB."""
    if "github" in checked.expectations.destinations and checked.wheel.size >= 2048 * _MIB:
        yield f"the wheel has {checked.wheel.size:,} bytes, and GitHub takes under 2 GiB{_largest_targets(checked)}"


@rule("error", fix="Use a version without an epoch, and the file name that the build gave.")
def github_name(checked: WheelUnderCheck) -> Iterator[str]:
    """GitHub would rename the asset, so that installers no longer take it."""
    if "github" in checked.expectations.destinations and (
        odd := re.findall(r"[^A-Za-z0-9_.+@-]", own_name(checked.wheel.path))
    ):
        yield f"GitHub would replace {some(map(repr, odd))} in the file name"
