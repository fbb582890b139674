"""Name, version and RECORD"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.torch_abi import ruling_out


@rule("error", fix="Build the wheel again with a PEP 517 backend, and do not edit it by hand.")
def broken_metadata(checked: WheelUnderCheck) -> Iterator[str]:
    """The wheel lacks METADATA, WHEEL or RECORD, has several dist-info folders, or has an invalid requirement."""
    wheel = checked.wheel
    if len(wheel.info_folders) != 1:
        yield f"the wheel has {len(wheel.info_folders)} .dist-info folders, not one"
    elif missing := {"METADATA", "WHEEL", "RECORD"} - wheel.info.keys():
        yield f"{wheel.info_folders[0]} lacks {some(sorted(missing))}"
    elif not (version := wheel.wheel_file.get("Wheel-Version", "").strip()).startswith("1."):
        yield f"WHEEL has the Wheel-Version {version!r}"
    if invalid := len(wheel.metadata.get_all("Requires-Dist", [])) - len(wheel.requirements):
        yield f"{invalid} of the Requires-Dist lines in METADATA cannot be read"


@rule(
    "error",
    fix="Write the version into the file name, METADATA, the dist-info folder and RECORD together.",
)
def name_mismatch(checked: WheelUnderCheck) -> Iterator[str]:
    """The file's name or version is not the one inside, as after a rename. pip refuses it from an index."""
    wheel, claims = checked.wheel, []
    if "METADATA" in wheel.info:
        claims.append(
            ("METADATA", wheel.metadata.get("Name", ""), wheel.metadata.get("Version", ""))
        )
    for folder in wheel.info_folders[:1]:
        name, _, version = folder.removesuffix(".dist-info").rpartition("-")
        claims.append(("the dist-info folder", name, version.replace("_", "-")))
    for place, name, version in claims:
        is_same = False
        with suppress(ValueError):
            is_same = Version(version) == wheel.name.version
        if not is_same or canonicalize_name(name.strip()) != canonicalize_name(
            wheel.name.distribution
        ):
            yield f"the file name says {wheel.name.distribution} {wheel.name.version}, but {place} {name} {version}"


@rule("error", fix="Write RECORD last, after every change to the wheel.")
def false_record(checked: WheelUnderCheck) -> Iterator[str]:
    """RECORD does not list the wheel's files with their digests, or a file is in the wheel twice."""
    wheel = checked.wheel
    if "RECORD" not in wheel.info:
        return
    names = Counter(member.info.filename for member in wheel.members)
    unlisted = {f"{wheel.info_folders[0]}/RECORD{ending}" for ending in ("", ".jws", ".p7s")}
    faults = [("in the wheel twice", name) for name, count in names.items() if count > 1]
    faults += [
        ("in RECORD, but not in the wheel", n)
        for n in wheel.record
        if n not in names and not n.endswith("/")
    ]
    for member in wheel.members:
        name = member.info.filename
        if (
            name not in unlisted
            and (listed := wheel.record.get(name, "").rstrip("=")) != member.digest
        ):
            faults.append(("RECORD has another digest" if listed else "no digest in RECORD", name))
    yield from grouped(faults)


@rule("warning", fix="Change tags with `wheel tags` or auditwheel, not by renaming the file.")
def tag_mismatch(checked: WheelUnderCheck) -> Iterator[str]:
    """The tags in the file name are not those in WHEEL. Tools that judge an installed package go by WHEEL."""
    name, inside = (
        checked.wheel.name,
        [tag.strip() for tag in checked.wheel.wheel_file.get_all("Tag", [])],
    )
    tags = f"{name.python}-{name.abi}-{name.platform}"
    spelt_out = set()
    with suppress(ValueError):
        spelt_out = {tag for text in inside if text.count(".") < 20 for tag in parse_tag(text)}
    if "WHEEL" in checked.wheel.info and spelt_out != parse_tag(tags):
        yield f"the file name says {tags}, but WHEEL {some(inside) or 'has no tag'}"


@rule("warning", fix="Tell the build backend that the package has native code.")
def native_in_purelib(checked: WheelUnderCheck) -> Iterator[str]:
    """Native code goes to purelib. Where that is not platlib, relative RPATHs lead nowhere."""
    if checked.wheel.wheel_file.get("Root-Is-Purelib", "").strip().lower() == "true":
        native = (
            b for b in checked.binaries if b.linkage and not b.path.parts[0].endswith(".data")
        )
        yield from grouped(
            ("native code, although WHEEL says Root-Is-Purelib: true", b.path) for b in native
        )


@rule(
    "error",
    fix="Build with the toolkit, torch and C++ ABI that the label names, or correct the label.",
)
def false_label(checked: WheelUnderCheck) -> Iterator[str]:
    """The binaries or the requirements contradict a label such as `cu128`, `torch2.8` or `cxx11abitrue`."""
    label, local = checked.label, checked.wheel.name.version.local
    judged = checked.entries or checked.binaries
    faults = [
        (fault, binary.path) for binary in judged for fault in _against_label(checked, binary)
    ]
    yield from (f"the label says {local}, but {message}" for message in grouped(faults))
    if (
        label.torch
        and checked.torches
        and not any(t.release.within(label.torch) for t in checked.torches)
    ):
        yield f"the label says {local}, but the wheel requires torch{checked.torch_specifier}"


def _against_label(checked: WheelUnderCheck, binary: Binary) -> Iterator[str]:
    label, abi = checked.label, binary.torch_cxx11_abi
    if label.accelerator:
        kind, version = label.accelerator.kind, label.accelerator.version
        if kind != "cuda" and any(map(cuda_library_of, binary.needed)):
            yield "needs CUDA"
        elif kind != "rocm" and any(map(is_rocm_library, binary.needed)):
            yield "needs ROCm"
        elif kind == "cuda" and version and binary.cuda_major not in (None, version.major):
            yield f"built with CUDA {binary.cuda_major}"
    torch = checked.torch_build(label.torch) if label.torch else None
    is_vague = (
        label.accelerator and label.accelerator.version and len(label.accelerator.version.parts) < 2
    )
    claimed = (
        torch.cxx11_abi if torch and label.cxx11_abi is None and not is_vague else label.cxx11_abi
    )
    if None not in (abi, claimed) and abi != claimed:
        yield f"built for the {'new' if abi else 'old'} C++ ABI"
    if (
        label.torch
        and not checked.is_for_vendor_torch
        and (symbol := ruling_out(binary, label.torch))
    ):
        yield f"imports {demangle(symbol)}, which torch {label.torch} lacks"
