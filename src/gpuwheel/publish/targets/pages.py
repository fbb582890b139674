"""The pages of an index, each made from the catalogue alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from urllib.parse import quote

import jinja2

from gpuwheel.core.arch import Arch
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.gpus import known_gpus
from gpuwheel.ledger.catalogue import Catalogue, IndexEntry, newest_first

_REVISION = re.compile(rb'<meta name="gpuwheel:revision" content="(\d+)">')


def revision_of(page: bytes) -> int | None:
    """None for a page that gpuwheel did not write."""
    return int(match[1]) if (match := _REVISION.search(page, 0, 1000)) else None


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


def _href(entry: IndexEntry) -> str:
    """S3 reads a bare + as a space, and uv sends one as it stands."""
    return entry.url.replace("+", "%2B") if entry.url else quote(entry.file)


def changed_pages(catalogue: Catalogue, since: int) -> Iterator[tuple[str, bytes]]:
    """The folder and text of each page for installers that has changed after the revision `since`."""
    folders = sorted(folder for folder, revision in catalogue.pages.items() if revision > since)
    files = defaultdict(list)
    for entry in catalogue.wheels:
        files[entry.folder].append(entry)
    for folder in folders:
        links = [(entry, _href(entry)) for entry in files[folder]]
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
    first_added = {entry.version: entry.added for entry in reversed(catalogue.wheels)}
    age = {version: number for number, version in enumerate(newest_first(first_added))}
    codes: dict[
        tuple[tuple[str, ...], tuple[str, ...]], int
    ] = {}  # thousands of wheels share a few
    wheels = [
        _shown(entry)
        | {"gpus": codes.setdefault((tuple(entry.archs), tuple(entry.ptx)), len(codes))}
        for entry in sorted(catalogue.wheels, key=lambda entry: (age[entry.version], -entry.added))
    ]
    projects = sorted({entry.project for entry in catalogue.wheels})
    return _render(
        "front.html",
        catalogue,
        title=f"{projects[0]} wheels" if len(projects) == 1 else "GPU wheels",
        variants=sorted({entry.variant for entry in catalogue.wheels}),
        data={
            "base": catalogue.index_url,
            "wheels": wheels,
            "gpus": [_gpus(*code) for code in codes],
        },
    )


def _shown(entry: IndexEntry) -> dict[str, object]:
    return {
        "file": entry.file,
        "href": _href(entry) if entry.url else None,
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
        "abi": [{None: "as torch", True: "new", False: "old"}[entry.cxx11_abi]],
    }


@cache
def _accelerator_title(text: str) -> str:
    try:
        return "CPU" if text == "cpu" else Accelerator.parse(text).title
    except ValueError:  # another tool's wheel may tell only the major version, or none
        return text.replace("cu", "CUDA ").replace("rocm", "ROCm ").strip()


def _gpus(archs: Sequence[str], ptx: Sequence[str]) -> list[dict[str, object]]:
    native, portable = list(map(Arch.parse, archs)), list(map(Arch.parse, ptx))
    rows: list[dict[str, object]] = []
    for gpu in sorted({*known_gpus(), *(Arch(arch.gfx, arch.number) for arch in native)}):
        is_native = any(arch.runs_on(gpu) for arch in native)
        if is_native or any(arch.jits_on(gpu) for arch in portable):
            rows.append(
                {"arch": gpu.long_name, "names": known_gpus().get(gpu, []), "jit": not is_native}
            )
    return rows
