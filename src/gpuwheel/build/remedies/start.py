"""Chooses the remedies of a cell's first try."""

from collections.abc import Mapping, Sequence

from gpuwheel.build.needs.survey import survey
from gpuwheel.build.remedies.failure import shared_can_stand_in
from gpuwheel.build.remedies.memory import RemedyMemory
from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.build.run import Run
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.events import Notice
from gpuwheel.core.libraries import CudaLibrary, cuda_libraries
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import lookup, read_pyproject, text_of


def first_remedies(run: Run, cell: Cell, locked: Mapping[str, Sequence[str]]) -> Remedies:
    """Return the remedies that are known before the cell is built, and tell the user of them."""
    remembered = RemedyMemory(run, cell, locked).recall()
    if remembered:  # These include what the scripts show, since those have not changed.
        run.machine.emit(Notice(f"building with {remembered}, as the last build had to", cell.id))
        return remembered
    foreseen = _foreseen(run, cell, locked)
    if foreseen:
        run.machine.emit(Notice(f"building with {foreseen}, which the project needs", cell.id))
    return foreseen


def _foreseen(run: Run, cell: Cell, locked: Mapping[str, Sequence[str]]) -> Remedies:
    """Return the libraries that the project's scripts are sure to need, and nothing supplies."""
    settings, snapshot = run.project.settings.for_cell(cell), run.project.snapshot
    if not (cell.cuda and cell.toolkit) or cell.platform is Platform.WIN_AMD64:
        return Remedies()
    if settings.tools == "system" or settings.cuda_libraries or locked.get("cuda"):
        return Remedies()
    files = SourceFiles(snapshot.root)
    needs = survey(files, snapshot.folder, settings, cell.toolkit)
    other_packages = _other_packages(run, settings)
    names = []
    for name in sorted(needs.linked | needs.included):
        library = cuda_libraries()[name]
        if name in other_packages or library.since > cell.toolkit.major:
            continue
        if name in needs.linked or not (cell.torch and _torch_has_headers(library)):
            names.append(name)
    static = [name for name in names if name in needs.static and shared_can_stand_in(name, files)]
    return Remedies(libraries=tuple(names), shared_for_static=tuple(static))


def _torch_has_headers(library: CudaLibrary) -> bool:
    return bool(library.pypi) and library.with_torch


def _other_packages(run: Run, settings: CellSettings) -> str:
    """Return the text of all that asks for packages. A library that it names comes from there."""
    folder = run.project.snapshot.folder
    texts = [template.text for template in (*settings.build_requires, *settings.conda_packages)]
    texts.append(str(lookup(read_pyproject(folder), "build-system", "requires")))
    if settings.conda_file:
        texts.append(text_of(folder / settings.conda_file))
    return " ".join(texts).lower()
