"""Name, version and RECORD"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.torch_abi import ruling_out

_MOST_DOTS = 20  # Each dot in a tag multiplies the number of tags that it stands for.


@rule(
    "error",
    fix="Build the wheel again with a PEP 517 backend, and do not edit it by hand.",
    whole_file=True,
)
def broken_metadata(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel lacks METADATA, WHEEL or RECORD, has several dist-info folders, or has an invalid
    requirement.
    """
    wheel = checked.wheel
    missing = {"METADATA", "WHEEL", "RECORD"} - wheel.info.keys()
    format_version = wheel.wheel_file.get("Wheel-Version", "").strip()
    if len(wheel.info_folders) != 1:
        yield f"the wheel has {len(wheel.info_folders)} .dist-info folders, not one"
    elif missing:
        yield f"{wheel.info_folders[0]} lacks {some(sorted(missing))}"
    elif not format_version.startswith("1."):
        yield f"WHEEL has the Wheel-Version {format_version!r}"
    invalid = len(wheel.metadata.get_all("Requires-Dist", [])) - len(wheel.requirements)
    if invalid:
        yield f"{invalid} of the Requires-Dist lines in METADATA cannot be read"


@rule(
    "error",
    fix="Write the version into the file name, METADATA, the dist-info folder and RECORD together.",
    whole_file=True,
)
def name_mismatch(checked: WheelUnderCheck) -> Iterator[str]:
    """The name or version in the file name differs from the one inside the wheel, as after renaming
    the file. pip refuses such a wheel from an index.
    """
    wheel = checked.wheel
    claims = []
    if "METADATA" in wheel.info:
        headers = wheel.metadata
        claims.append(("METADATA", headers.get("Name", ""), headers.get("Version", "")))
    if wheel.info_folders:
        name, _, version = wheel.info_folders[0].removesuffix(".dist-info").rpartition("-")
        claims.append(("the dist-info folder", name, version.replace("_", "-")))
    for place, name, version in claims:
        if not _agrees_with(wheel.name, name, version):
            outside = f"{wheel.name.distribution} {wheel.name.version}"
            yield f"the file name says {outside}, but {place} {name} {version}"


def _agrees_with(file_name: WheelName, project: str, version: str) -> bool:
    if canonicalize_name(project.strip()) != canonicalize_name(file_name.distribution):
        return False
    try:
        return Version(version) == file_name.version
    except ValueError:
        return False


@rule("error", fix="Write RECORD last, after every change to the wheel.", whole_file=True)
def false_record(checked: WheelUnderCheck) -> Iterator[str]:
    """RECORD does not match the wheel's files and their hashes, or a file is in the wheel twice."""
    wheel = checked.wheel
    if "RECORD" not in wheel.info:
        return
    faults = []
    counts = Counter(member.info.filename for member in wheel.members)
    for name, count in counts.items():
        if count > 1:
            faults.append(("in the wheel twice", name))
    for name in wheel.record:
        if name not in counts and not name.endswith("/"):
            faults.append(("in RECORD, but not in the wheel", name))

    record = f"{wheel.info_folders[0]}/RECORD"
    for member in wheel.members:
        name = member.info.filename
        if name in (record, f"{record}.jws", f"{record}.p7s"):  # These cannot have a digest.
            continue
        listed = wheel.record.get(name, "").rstrip("=")
        if listed != member.digest:
            faults.append(("RECORD has another digest" if listed else "no digest in RECORD", name))
    yield from grouped(faults)


@rule(
    "warning",
    fix="Change tags with `wheel tags` or auditwheel, not by renaming the file.",
    whole_file=True,
)
def tag_mismatch(checked: WheelUnderCheck) -> Iterator[str]:
    """The tags in the file name differ from those in WHEEL, which is what tools read once the
    package is installed.
    """
    wheel = checked.wheel
    if "WHEEL" not in wheel.info:
        return
    outside = f"{wheel.name.python}-{wheel.name.abi}-{wheel.name.platform}"
    inside = [tag.strip() for tag in wheel.wheel_file.get_all("Tag", [])]
    if _expand_tags(inside) != parse_tag(outside):
        yield f"the file name says {outside}, but WHEEL {some(inside) or 'has no tag'}"


def _expand_tags(texts: list[str]) -> set[Tag]:
    """Return the single tags that these stand for, or none if one of them is invalid."""
    with suppress(ValueError):
        tags: set[Tag] = set()
        for text in texts:
            if text.count(".") < _MOST_DOTS:
                tags |= parse_tag(text)
        return tags
    return set()


@rule("warning", fix="Tell the build backend that the package has native code.")
def native_in_purelib(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel has native code, but is marked as pure Python. On systems where purelib and platlib
    are different folders, its relative RPATHs break.
    """
    if checked.wheel.wheel_file.get("Root-Is-Purelib", "").strip().lower() != "true":
        return
    faults = []
    for binary in checked.binaries:
        if binary.linkage and not binary.path.parts[0].endswith(".data"):
            faults.append(("native code, although WHEEL says Root-Is-Purelib: true", binary.path))
    yield from grouped(faults)


@rule(
    "error",
    fix="Build with the toolkit, torch and C++ ABI that the label names, or correct the label.",
)
def false_label(checked: WheelUnderCheck) -> Iterator[str]:
    """The binaries or the requirements contradict the version's label, such as `cu128`, `torch2.8`
    or `cxx11abitrue`.
    """
    local = checked.wheel.name.version.local
    faults = []
    for binary in checked.entries or checked.binaries:
        for fault in _against_label(checked, binary):
            faults.append((fault, binary.path))
    for message in grouped(faults):
        yield f"the label says {local}, but {message}"

    labelled = checked.label.torch
    if not labelled or not checked.torches:
        return
    if not any(torch.release.within(labelled) for torch in checked.torches):
        yield f"the label says {local}, but the wheel requires torch{checked.torch_specifier}"


@rule(
    "warning",
    fix='If the comparison fails because of the label, build with `local-version = ""`, '
    "or ship the combined wheel, which has none.",
    whole_file=True,
)
def compared_version(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel has a label, and its Python code compares its own installed version as text, so
    that `1.0+cu130` does not equal `1.0`.
    """
    name = checked.wheel.name
    if not name.version.local:
        return
    for member in checked.wheel.members:
        if canonicalize_name(name.distribution) in map(canonicalize_name, member.compared_versions):
            yield f"{member.info.filename} compares the version as text, and it is {name.version}"


def _against_label(checked: WheelUnderCheck, binary: Binary) -> Iterator[str]:
    """Yield each way in which the binary contradicts the label."""
    label = checked.label
    if label.accelerator:
        kind = label.accelerator.kind
        version = label.accelerator.version
        if kind != "cuda" and any(map(cuda_library_of, binary.needed)):
            yield "needs CUDA"
        elif kind != "rocm" and any(map(is_rocm_library, binary.needed)):
            yield "needs ROCm"
        elif kind == "cuda" and version and binary.cuda_major not in (None, version.major):
            yield f"built with CUDA {binary.cuda_major}"

    built_abi = binary.torch_cxx11_abi
    labelled_abi = _labelled_cxx11_abi(checked)
    if built_abi is not None and labelled_abi is not None and built_abi != labelled_abi:
        yield f"built for the {'new' if built_abi else 'old'} C++ ABI"

    if label.torch and not checked.is_for_vendor_torch:
        symbol = ruling_out(binary, label.torch)
        if symbol:
            yield f"imports {demangle(symbol)}, which torch {label.torch} lacks"


def _labelled_cxx11_abi(checked: WheelUnderCheck) -> bool | None:
    """Return the C++ ABI that the label states, or else that of the torch which it names."""
    label = checked.label
    if label.cxx11_abi is not None or not label.torch:
        return label.cxx11_abi
    if label.accelerator and label.accelerator.version and len(label.accelerator.version.parts) < 2:
        return None  # A label such as cu12 does not name one build of torch.
    torch = checked.torch_build(label.torch)
    return torch.cxx11_abi if torch else None
