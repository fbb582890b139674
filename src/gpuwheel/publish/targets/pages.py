"""The pages of an index, each made from the catalogue alone."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from urllib.parse import quote

import jinja2

from gpuwheel.core.arch import Arch
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.gpus import known_gpus
from gpuwheel.ledger.catalogue import COMBINED, Catalogue, IndexEntry, newest_first
from gpuwheel.ledger.shared_wheels import torch_variants

_REVISION = re.compile(rb'<meta name="gpuwheel:revision" content="(\d+)">')
_ABI_TITLES = {None: "as torch", True: "new", False: "old"}


def revision_of(page: bytes) -> int | None:
    """Return the catalogue's revision that a page shows, or None if gpuwheel did not write it."""
    match = _REVISION.search(page, 0, 1000)
    return int(match[1]) if match else None


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gpuwheel.publish.targets")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _render(template: str, catalogue: Catalogue, **values: object) -> bytes:
    text = _templates().get_template(template).render(revision=catalogue.revision, **values)
    return text.encode(errors="replace")


def _href(entry: IndexEntry, folder: str) -> str:
    """Return the link to a wheel from the page of `folder`.

    It has no bare +, which S3 reads as a space and which uv sends unchanged.
    """
    if entry.url:
        return entry.url.replace("+", "%2B")
    if folder == entry.folder:
        return quote(entry.file)
    return quote(posixpath.relpath(f"/{entry.path}", f"/{folder}"))


def changed_pages(catalogue: Catalogue, since: int) -> Iterator[tuple[str, bytes]]:
    """Yield the folder and text of each installers' page that changed after revision `since`."""
    folders = sorted(folder for folder, revision in catalogue.pages.items() if revision > since)
    files = defaultdict(list)
    for entry in catalogue.wheels:
        files[entry.folder].append(entry)
    for folder in folders:
        listed = [*files[folder], *catalogue.shared.get(folder, ())]
        links = [(entry, _href(entry, folder)) for entry in listed]
        title = folder.rpartition("/")[2]
        yield f"{folder}/", _render("project.html", catalogue, title=title, files=links)
    projects = defaultdict(list)
    for folder in sorted(catalogue.pages):
        variant, _, project = folder.rpartition("/")
        projects[variant].append(project)
    for variant in sorted({folder.rpartition("/")[0] for folder in folders}):
        page = _render("variant.html", catalogue, title=variant, projects=projects[variant])
        yield f"{variant}/", page


def front_page(catalogue: Catalogue) -> bytes:
    """Return the page for people, on which they pick a wheel and get its install command."""
    first_added = {entry.version: entry.added for entry in reversed(catalogue.wheels)}
    age = {version: number for number, version in enumerate(newest_first(first_added))}
    # Thousands of wheels share a few sets of GPU code. Each set is listed once, under a number.
    gpu_code: dict[tuple[tuple[str, ...], tuple[str, ...]], int] = {}
    also_in = defaultdict(list)
    for folder, entries in catalogue.shared.items():
        for entry in entries:
            also_in[entry.path].append(folder.rpartition("/")[0])
    wheels = []
    for entry in sorted(catalogue.wheels, key=lambda entry: (age[entry.version], -entry.added)):
        number = gpu_code.setdefault((tuple(entry.archs), tuple(entry.ptx)), len(gpu_code))
        wheels.append(_shown(entry) | {"gpus": number, "alsoIn": also_in[entry.path]})
    projects = sorted({entry.project for entry in catalogue.wheels})
    return _render(
        "front.html",
        catalogue,
        title=f"{projects[0]} wheels" if len(projects) == 1 else "GPU wheels",
        variants=sorted({entry.variant for entry in catalogue.wheels}),
        data={
            "base": catalogue.index_url,
            "wheels": wheels,
            "variants": _torch_variants(catalogue),
            "gpus": [_gpus(archs, ptx) for archs, ptx in gpu_code],
        },
    )


def _torch_variants(catalogue: Catalogue) -> list[dict[str, object]]:
    """Return what front.js is told about each torch's variant, with the newest release first."""
    variants = sorted(
        torch_variants(catalogue.wheels).values(),
        key=lambda variant: (not variant.torch.nightly, variant.torch.release),
        reverse=True,
    )
    shown: list[dict[str, object]] = []
    for variant in variants:
        abi = _ABI_TITLES[variant.first_wheel.cxx11_abi]
        shown.append({"name": variant.name, "torch": str(variant.torch), "abi": abi})
    return shown


def _shown(entry: IndexEntry) -> dict[str, object]:
    """Return what front.js is told about one wheel."""
    return {
        "file": entry.file,
        "href": _href(entry, "") if entry.url else None,
        "variant": entry.variant,
        "version": entry.version,
        "size": entry.size,
        "yanked": entry.yanked,
        "nightly": entry.nightly,
        "backend": entry.torch_build,
        "suites": entry.suites,
        "testedOn": entry.tested_on,
        "project": [entry.project],
        "platform": [entry.platform],
        "python": entry.pythons,
        "torch": entry.torches or ["none"],
        "accelerator": [_accelerator_title(entry.accelerator)],
        "abi": [_ABI_TITLES[entry.cxx11_abi]],
    }


@cache
def _accelerator_title(text: str) -> str:
    if text == "cpu":
        return "CPU"
    if text == COMBINED:
        return "Combined"
    try:
        return Accelerator.parse(text).title
    except ValueError:  # Another tool's wheel may give only the major version, or none.
        return text.replace("cu", "CUDA ").replace("rocm", "ROCm ").strip()


def _gpus(archs: Sequence[str], ptx: Sequence[str]) -> list[dict[str, object]]:
    """Return the GPUs that run this code, and whether each has to compile it from PTX first."""
    native = [Arch.parse(arch) for arch in archs]
    portable = [Arch.parse(arch) for arch in ptx]
    candidates = set(known_gpus()) | {Arch(arch.gfx, arch.number) for arch in native}
    rows: list[dict[str, object]] = []
    for gpu in sorted(candidates):
        is_native = any(arch.runs_on(gpu) for arch in native)
        if is_native or any(arch.jits_on(gpu) for arch in portable):
            names = known_gpus().get(gpu, [])
            rows.append({"arch": gpu.long_name, "names": names, "jit": not is_native})
    return rows
