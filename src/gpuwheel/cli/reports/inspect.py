"""Shows the result of `inspect`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click

from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.arch import Arch
from gpuwheel.core.gpus import driver_for, known_gpus
from gpuwheel.pipeline.inspect import InspectedBuild, InspectReport
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.coverage import Coverage, driver_floor, joint_coverage
from gpuwheel.wheels.gpu_code import Kind

_KIND_TITLES: dict[Kind, str] = {
    "sass": "SASS",
    "ptx": "PTX",
    "lto": "LTO",
    "gfx": "AMD",
    "unknown": "unknown code",
}
_VERDICT_TITLES = {"native": "runs on", "jit": "by JIT", "partial": "in part", "none": "not on"}
_ABI_NOTES = {True: ", new C++ ABI", False: ", old C++ ABI", None: ""}
_SYMBOL_FAMILIES = ("GLIBC", "GLIBCXX", "CXXABI")
# With more files of bare GPU code than this, one summary replaces their entries.
_MOST_BARE_FILES = 5
# With more binaries than this, those without GPU code or torch are left to --all.
_MOST_BINARIES = 3

_Row = tuple[str, str]  # A row has a title and a text.


def inspect_json(report: InspectReport) -> dict[str, object]:
    """Return the object that `inspect --json` prints."""
    return {
        "wheel": report.name,
        "size": report.size,
        "requires": report.requires,
        "binaries": [_binary_json(binary) for binary in report.binaries],
        "builds": [_build_json(build) for build in report.builds],
    }


def _build_json(inspected: InspectedBuild) -> dict[str, object]:
    build = inspected.build
    axes = build.cell.axes_json()
    fields: dict[str, object] = {
        "name": build.name,
        "wheel": build.wheel,
        "torch": axes["torch"],
        "torches": str(build.torch),
        "cuda": axes["cuda"],
        "rocm": axes["rocm"],
        "cxx11_abi": build.cxx11_abi,
        "requires": build.requires,
        "extra": build.extra or None,
        "weight": inspected.weight,
        "binaries": [str(binary.path) for binary in inspected.binaries],
    }
    for kind in ("sass", "ptx", "lto", "gfx"):
        fields[kind] = [str(arch) for arch in _code_sizes(inspected.binaries, kind)]
    return fields


def _binary_json(binary: Binary) -> dict[str, object]:
    linkage = binary.linkage
    floor = driver_floor(binary)
    sizes: dict[Kind, dict[str, int]] = {}
    for kind in _KIND_TITLES:
        sizes[kind] = {str(arch): size for arch, size in _code_sizes([binary], kind).items()}
    fields: dict[str, object] = {
        "path": str(binary.path),
        "format": linkage.format if linkage else "code",
        "machine": linkage.machine if linkage else None,
        "size": binary.size,
        "sass": list(sizes["sass"]),
        "ptx": list(sizes["ptx"]),
        "lto": list(sizes["lto"]),
        "gfx": list(sizes["gfx"]),
        "bytes": {kind: by_arch for kind, by_arch in sizes.items() if by_arch},
        "relocatable": any(container.is_relocatable for container in binary.containers),
        "code_elsewhere": binary.has_code_elsewhere,
        "gpus": [_gpu_json(gpu, found) for gpu, found in _coverages([binary]).items()],
        "cuda": binary.cuda_major,
        "driver": floor[0] if floor else None,
        "torch_cxx11_abi": binary.torch_cxx11_abi,
        "needed": list(binary.needed),
        "rpath": list(linkage.rpath) if linkage else [],
    }
    for family in _SYMBOL_FAMILIES:
        fields[f"max_{family.lower()}"] = _newest_version(binary, family)
    return fields


def _gpu_json(gpu: Arch, found: Coverage) -> dict[str, object]:
    return {
        "arch": str(gpu),
        "names": known_gpus()[gpu],
        "runs": found.verdict,
        "jit_driver": _jit_driver(found),
    }


def show_inspect_report(report: InspectReport, *, everything: bool) -> None:
    """Print the wheel's binaries. Without `everything`, a long list is shortened."""
    click.echo(output.as_text("\n".join(_lines(report, everything=everything))))


def _lines(report: InspectReport, *, everything: bool) -> Iterator[str]:
    yield f"{report.name}  {units.size(report.size)}"
    requires = [text for text in report.requires if "extra ==" not in text]
    if requires:
        yield f"requires {', '.join(requires)}"
    if report.builds:
        yield from _build_lines(report, everything=everything)
    else:
        yield from _binary_lines(report.binaries, everything=everything)


def _build_lines(report: InspectReport, *, everything: bool) -> Iterator[str]:
    """Yield a summary of each build, and with `everything` each binary as well."""
    for inspected in report.builds:
        yield f"\nbuild {inspected.build.name}  {units.size(inspected.weight)}"
        yield from _indented(_build_rows(inspected))
    shared = report.size - sum(inspected.weight for inspected in report.builds)
    yield f"\nThe rest of the wheel, which the builds share, has {units.size(shared)}."
    if everything:
        yield from _binary_lines(report.binaries, everything=True)
    elif report.binaries:
        yield "--all shows each binary."


def _build_rows(inspected: InspectedBuild) -> Iterator[_Row]:
    build = inspected.build
    torches = ",".join(sorted(map(str, build.torch), reverse=True))  # The lower bound comes first.
    yield "for", f"torch{torches}, {build.cell.accelerator.title}{_ABI_NOTES[build.cxx11_abi]}"
    if build.extra:
        yield "extra", f"[{build.extra}] installs what else it needs"
    if not any(map(_has_gpu_code, inspected.binaries)):
        yield "GPU code", "none"
    yield from _code_rows(inspected.binaries)
    yield from _gpu_rows(inspected.binaries)


def _binary_lines(every_binary: Sequence[Binary], *, everything: bool) -> Iterator[str]:
    binaries = every_binary
    bare_files = [binary for binary in binaries if not binary.linkage]
    summarizes_bare_files = not everything and len(bare_files) > _MOST_BARE_FILES
    if summarizes_bare_files:
        binaries = [binary for binary in binaries if binary.linkage]
    shown = binaries
    if not everything and len(binaries) > _MOST_BINARIES:
        shown = [binary for binary in binaries if _has_gpu_code(binary) or binary.uses_torch]

    for binary in shown:
        yield f"\n{binary.path}  {units.size(binary.size)}"
        yield from _indented([*_code_rows([binary]), *_gpu_rows([binary]), *_loader_rows(binary)])
    if summarizes_bare_files:
        yield f"\n{len(bare_files)} files of bare GPU code, such as {bare_files[0].path}"
        yield from _indented(_code_rows(bare_files))
    if not any(map(_has_gpu_code, every_binary)):
        yield "\nThe wheel holds no GPU code."
    if len(shown) < len(binaries):
        yield f"\n--all shows {len(binaries) - len(shown)} more binaries, which have no GPU code."


def _has_gpu_code(binary: Binary) -> bool:
    return bool(binary.containers or binary.has_code_elsewhere)


def _indented(rows: Iterable[_Row]) -> Iterator[str]:
    """Yield a line for each row that has a text."""
    for title, text in rows:
        if text:
            yield f"  {title:9} {text}"


def _code_rows(binaries: Sequence[Binary]) -> Iterator[_Row]:
    """Yield the architectures and sizes of each kind of GPU code."""
    for kind, title in _KIND_TITLES.items():
        sizes = _code_sizes(binaries, kind)
        yield title, ", ".join(f"{arch} ({units.size(size)})" for arch, size in sizes.items())


def _gpu_rows(binaries: Sequence[Binary]) -> Iterator[_Row]:
    """Yield the GPUs that the binaries do and do not run on, and the driver that they need."""
    if any(binary.has_code_elsewhere for binary in binaries):
        yield "AMD", "the code is kept elsewhere, in .kpack files"
    coverages = _coverages(binaries)
    for verdict, title in _VERDICT_TITLES.items():
        names = []
        jit_driver = 0
        for gpu, found in coverages.items():
            if found.verdict != verdict:
                continue
            name = known_gpus()[gpu][0]
            if verdict == "partial":
                name += f" ({found.total - found.none} of {found.total} files)"
            names.append(name)
            jit_driver = max(jit_driver, _jit_driver(found) or 0)
        text = ", ".join(names)
        if jit_driver:
            text += f"; JIT needs driver {jit_driver}"
        yield title, text
    floor = max(filter(None, map(driver_floor, binaries)), default=None)
    if floor:
        branch, reason = floor
        yield "driver", f"{branch} or newer, because {reason}"


def _loader_rows(binary: Binary) -> Iterator[_Row]:
    """Yield what the binary needs from torch, from other libraries and from the system."""
    if binary.torch_cxx_imports:
        abi = _ABI_NOTES[binary.torch_cxx11_abi]
        yield "torch", f"{len(binary.torch_cxx_imports)} C++ symbols{abi}"
    elif binary.uses_torch:
        yield "torch", "the stable C ABI only"
    yield "needs", ", ".join(binary.needed)
    if binary.elf:
        yield "RPATH", ":".join(binary.elf.rpath)
        versions = []
        for family in _SYMBOL_FAMILIES:
            version = _newest_version(binary, family)
            if version:
                versions.append(f"{family} {version}")
        yield "system", ", ".join(versions)


def _newest_version(binary: Binary, family: str) -> str | None:
    """Return the newest symbol version that the binary needs of a family such as GLIBC."""
    if not binary.linkage:
        return None
    version = binary.linkage.newest(family)
    return str(version) if version else None


def _code_sizes(binaries: Sequence[Binary], kind: Kind) -> dict[Arch, int]:
    """Return how many bytes of this kind of code the binaries hold for each architecture."""
    sizes: Counter[Arch] = Counter()
    for binary in binaries:
        for image in binary.images:
            if image.kind == kind:
                sizes[image.arch] += image.size
    return dict(sorted(sizes.items()))


def _coverages(binaries: Sequence[Binary]) -> dict[Arch, Coverage]:
    """Return how the binaries run on each known GPU of the vendors that they have code for."""
    coverages = {}
    for gpu in known_gpus():
        found = joint_coverage(binaries, gpu)
        if found:
            coverages[gpu] = found
    return coverages


def _jit_driver(found: Coverage) -> int | None:
    """Return the oldest driver that can compile the PTX, if this GPU depends on PTX."""
    return driver_for(found.jit_toolkit) if found.jit_toolkit else None
