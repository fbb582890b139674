"""The cell of a wheel that has no build record, as far as the wheel itself tells."""

import re
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import CPU, Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.matrix.labels import render_label
from gpuwheel.matrix.plan import whole_matrix
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import FIELDS, cell_values
from gpuwheel.sources.project import Project
from gpuwheel.wheels.gpu_code import targets_of

_NIGHTLY = r"\d+\.\d+\.0\.dev\d{8}"
# These words stand in a label for what only a build knows.
_ANY_NIGHTLY, _ANY_TEXT = "anynightly", "anytext"


@dataclass(frozen=True)
class Guesser:
    settings: Settings

    def cell_of(self, checked: WheelUnderCheck) -> Cell:
        """A wheel with the label of a planned cell is that cell's, as it is for --missing."""
        guess, name = _guess_cell(checked, self.settings), checked.wheel.name
        if not name.version.local:
            return guess
        pythons = {guess.python, *guess.also_pythons}
        fitting = [
            cell
            for label, cells in self._planned.items()
            if label.fullmatch(name.version.local)
            for cell in cells
            if cell.python in pythons and not _contradicts(guess, cell)
        ]
        if len({(cell.torch, cell.accelerator, cell.cxx11_abi) for cell in fitting}) != 1:
            return guess
        planned = replace(fitting[0], python=guess.python, also_pythons=guess.also_pythons)
        return replace(planned, targets=guess.targets)

    @cached_property
    def _planned(self) -> dict[re.Pattern[str], list[Cell]]:
        """The cells of the matrix, by a pattern for a local version that ends with their label."""
        planned = defaultdict(list)
        for cell in whole_matrix(self.settings, Project()):
            values = dict.fromkeys(FIELDS, _ANY_TEXT) | cell_values(cell)
            if values["torch"] == "nightly":
                values["torch"] = _ANY_NIGHTLY
            with suppress(UsageError):  # `plan` reports a bad label
                label = re.escape(render_label(cell, self.settings, values))
                label = label.replace(_ANY_NIGHTLY, _NIGHTLY).replace(_ANY_TEXT, ".+")
                planned[re.compile(rf"(.+\.)?{label}")].append(cell)
        return planned


def _contradicts(guess: Cell, planned: Cell) -> bool:
    """Whether the wheel itself shows another platform, torch or major version of CUDA."""
    if guess.platform is not planned.platform:
        return True
    if guess.cuda and (not planned.cuda or planned.cuda.major != guess.cuda.major):
        return True
    if not guess.torch:
        return False
    if not planned.torch or planned.torch.nightly:
        return not (planned.torch and guess.torch.nightly)
    series = {torch.release.series for torch in (guess.torch, *guess.also_torches)}
    return planned.torch.release.series not in series


def _guess_cell(checked: WheelUnderCheck, settings: Settings) -> Cell:
    """Of the Pythons and torches in the settings, it stands for those that its tags and requirement allow."""
    python, *also_pythons = _pythons(checked, settings)
    torch, *also_torches = _torches(checked, settings) or (None,)
    images = [image for binary in checked.entries or checked.binaries for image in binary.images]
    accelerator = _accelerator(checked, torch, targets_of(images))
    return Cell(
        python,
        torch,
        accelerator,
        checked.label.cxx11_abi,
        checked.wheel.name.known_platform or Platform.current() or Platform.LINUX_X86_64,
        torch_build=accelerator if torch else None,
        targets=targets_of(images),
        also_pythons=tuple(also_pythons),
        also_torches=tuple(filter(None, also_torches)),
        vendor_torch=checked.label.is_for_vendor,
    )


def _pythons(checked: WheelUnderCheck, settings: Settings) -> list[Python]:
    name, ours = checked.wheel.name, Python(sys.version_info.minor)
    oldest = name.oldest_python or Python(0)
    if name.abi.startswith("cp") or (name.abi == "none" and name.python.startswith("cp")):
        return [Python(oldest.minor, free_threaded=name.abi.endswith("t"))]
    fitting = [
        p for p in settings.python if p >= oldest and not (p.free_threaded and name.abi == "abi3")
    ]
    return sorted(fitting) or [max(oldest, ours)]


def _torches(checked: WheelUnderCheck, settings: Settings) -> list[Torch]:
    nightly = re.search(f"torch({_NIGHTLY})", checked.wheel.name.version.local or "")
    if nightly:
        return [Torch.parse(nightly[1])]
    if checked.label.torch:
        return [Torch(False, checked.label.torch)]
    if not any(binary.uses_torch for binary in checked.binaries):
        return []
    allowed = [torch.release for torch in checked.torches]
    fitting = {
        replace(t, build="")
        for t in settings.torch
        if any(release.within(t.release) for release in allowed)
    }
    return sorted(fitting) or [Torch(False, release.series) for release in allowed[:1]]


def _accelerator(checked: WheelUnderCheck, torch: Torch | None, targets: Targets) -> Accelerator:
    labelled = checked.label.accelerator
    if labelled and (
        labelled.kind != "cuda" or (labelled.version and len(labelled.version.parts) > 1)
    ):
        return labelled
    major = max(
        (binary.cuda_major or 0 for binary in checked.entries or checked.binaries), default=0
    )
    major = labelled.version.major if labelled and labelled.version else major
    if not major:
        return Accelerator("rocm") if any(arch.gfx for arch in targets.archs) else CPU
    facts = compat.torch_facts(torch) if torch else None
    made_by = [
        image.toolkit for binary in checked.binaries for image in binary.images if image.toolkit
    ]
    known = [*([facts.pypi_cuda] if facts else ()), *sorted(made_by, reverse=True)]
    return Accelerator(
        "cuda", next((cuda for cuda in known if cuda.major == major), Release((major,)))
    )
