"""gpuwheel inspect"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.cli.wheels import find_wheels
from gpuwheel.core import units
from gpuwheel.core.arch import Arch
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import driver_for, known_gpus
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.coverage import Coverage, coverage, driver_floor
from gpuwheel.wheels.gpu_code import Kind
from gpuwheel.wheels.wheel import Wheel, read_wheel

_KINDS: dict[Kind, str] = {
    "sass": "SASS",
    "ptx": "PTX",
    "lto": "LTO",
    "gfx": "AMD",
    "unknown": "unknown code",
}
_VERDICTS = {"native": "runs on", "jit": "by JIT", "partial": "in part", "none": "not on"}
_MANY_LOOSE_FILES = 5


@click.command("inspect")
@click.argument("wheel", type=click.Path(path_type=Path))
@click.option(
    "--all", "everything", is_flag=True, help="Also show each binary that has no GPU code."
)
@output.json_option
def command(wheel: Path, everything: bool, as_json: bool) -> None:
    """Show what is in any wheel, without running any of it."""
    if len(paths := find_wheels([wheel])) > 1:
        raise UsageError(f"{wheel} holds {len(paths)} wheels", f"Name one, such as {paths[0]}")
    read = read_wheel(paths[0])
    if as_json:
        binaries = list(map(_binary_json, read.binaries))
        output.show_json(
            {
                "wheel": str(read.name),
                "size": read.size,
                "requires": _requires(read),
                "binaries": binaries,
            }
        )
    else:
        click.echo(output.as_text("\n".join(_lines(read, everything=everything))))


def _requires(wheel: Wheel) -> list[str]:
    if wheel.name.variant:
        return wheel.requirement_lines
    return list(map(str, wheel.requirements))


def _sizes(binaries: Sequence[Binary], kind: Kind) -> dict[Arch, int]:
    sizes: Counter[Arch] = Counter()
    for image in (image for binary in binaries for image in binary.images if image.kind == kind):
        sizes[image.arch] += image.size
    return dict(sorted(sizes.items()))


def _coverages(binary: Binary) -> dict[Arch, Coverage]:
    return {gpu: found for gpu in known_gpus() if (found := coverage(binary, gpu))}


def _jit_driver(found: Coverage) -> int | None:
    return driver_for(found.jit_toolkit) if found.jit_toolkit else None


def _binary_json(binary: Binary) -> dict[str, object]:
    linkage, floor = binary.linkage, driver_floor(binary)
    sizes = {
        kind: {str(arch): size for arch, size in _sizes([binary], kind).items()} for kind in _KINDS
    }
    newest = {
        family: linkage and linkage.newest(family) for family in ("GLIBC", "GLIBCXX", "CXXABI")
    }
    return {
        "path": str(binary.path),
        "format": linkage.format if linkage else "code",
        "machine": linkage and linkage.machine,
        "size": binary.size,
        **{kind: list(sizes[kind]) for kind in ("sass", "ptx", "lto", "gfx")},
        "bytes": {kind: by_target for kind, by_target in sizes.items() if by_target},
        "relocatable": any(container.is_relocatable for container in binary.containers),
        "code_elsewhere": binary.has_code_elsewhere,
        "gpus": [
            {
                "arch": str(gpu),
                "names": known_gpus()[gpu],
                "runs": found.verdict,
                "jit_driver": _jit_driver(found),
            }
            for gpu, found in _coverages(binary).items()
        ],
        "cuda": binary.cuda_major,
        "driver": floor and floor[0],
        "torch_cxx11_abi": binary.torch_cxx11_abi,
        "needed": list(binary.needed),
        "rpath": list(linkage.rpath if linkage else ()),
        **{f"max_{family.lower()}": version and str(version) for family, version in newest.items()},
    }


def _lines(wheel: Wheel, *, everything: bool) -> Iterator[str]:
    yield f"{wheel.name}  {units.size(wheel.size)}"
    if requires := [text for text in _requires(wheel) if "extra ==" not in text]:
        yield f"requires {', '.join(requires)}"
    loose = [] if everything else [binary for binary in wheel.binaries if not binary.linkage]
    loose = loose if len(loose) > _MANY_LOOSE_FILES else []
    rest = [binary for binary in wheel.binaries if binary.linkage or not loose]
    shown = [
        b
        for b in rest
        if everything or len(rest) < 4 or b.containers or b.uses_torch or b.has_code_elsewhere
    ]
    for binary in shown:
        yield f"\n{binary.path}  {units.size(binary.size)}"
        yield from _indented([*_code_rows([binary]), *_gpu_rows(binary), *_loader_rows(binary)])
    if loose:
        yield f"\n{len(loose)} files of bare GPU code, such as {loose[0].path}"
        yield from _indented(list(_code_rows(loose)))
    if not any(binary.containers or binary.has_code_elsewhere for binary in wheel.binaries):
        yield "\nThe wheel holds no GPU code."
    if len(shown) < len(rest):
        yield f"\n--all shows {len(rest) - len(shown)} more binaries, which have no GPU code."


def _indented(rows: Sequence[tuple[str, str]]) -> Iterator[str]:
    return (f"  {title:9} {text}" for title, text in rows if text)


def _code_rows(binaries: Sequence[Binary]) -> Iterator[tuple[str, str]]:
    for kind, title in _KINDS.items():
        yield (
            title,
            ", ".join(
                f"{arch} ({units.size(size)})" for arch, size in _sizes(binaries, kind).items()
            ),
        )


def _gpu_rows(binary: Binary) -> Iterator[tuple[str, str]]:
    if binary.has_code_elsewhere:
        yield "AMD", "the code is kept elsewhere, in .kpack files"
    coverages = _coverages(binary)
    for verdict, title in _VERDICTS.items():
        these = {
            known_gpus()[gpu][0]: found
            for gpu, found in coverages.items()
            if found.verdict == verdict
        }
        names = [
            f"{name} ({c.total - c.none} of {c.total} files)" if verdict == "partial" else name
            for name, c in these.items()
        ]
        driver = max((_jit_driver(found) or 0 for found in these.values()), default=0)
        yield title, ", ".join(names) + (f"; JIT needs driver {driver}" if driver else "")
    if floor := driver_floor(binary):
        yield "driver", f"{floor[0]} or newer, because {floor[1]}"


def _loader_rows(binary: Binary) -> Iterator[tuple[str, str]]:
    if binary.torch_cxx_imports:
        abi = {True: ", new C++ ABI", False: ", old C++ ABI", None: ""}[binary.torch_cxx11_abi]
        yield "torch", f"{len(binary.torch_cxx_imports)} C++ symbols{abi}"
    elif binary.uses_torch:
        yield "torch", "the stable C ABI only"
    yield "needs", ", ".join(binary.needed)
    if binary.elf:
        yield "RPATH", ":".join(binary.elf.rpath)
        yield (
            "system",
            ", ".join(
                f"{f} {v}" for f in ("GLIBC", "GLIBCXX", "CXXABI") if (v := binary.elf.newest(f))
            ),
        )
