"""Guesses the cell of a wheel that has no build record, from its name and its binaries."""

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
from gpuwheel.settings.template import PORTABLE_FIELDS, cell_values
from gpuwheel.sources.project import Project
from gpuwheel.wheels.gpu_code import Image, targets_of

_NIGHTLY = r"\d+\.\d+\.0\.dev\d{8}"
# These are placeholders in a label for values that only a build knows.
_ANY_NIGHTLY = "anynightly"
_ANY_TEXT = "anytext"


@dataclass(frozen=True)
class CellGuesser:
    """Guesses the cells of wheels that another tool built, with the help of the settings."""

    settings: Settings

    def cell_of(self, checked: WheelUnderCheck) -> Cell:
        """Return the wheel's cell.

        As with --missing, a wheel that has the label of a planned cell belongs to that cell.
        """
        guess = _guess_cell(checked, self.settings)
        label = checked.wheel.name.version.local
        if not label:
            return guess
        fitting = []
        for pattern, cells in self._planned.items():
            if pattern.fullmatch(label):
                fitting += [cell for cell in cells if not _contradicts(guess, cell)]
        variants = {(cell.torch, cell.accelerator, cell.cxx11_abi) for cell in fitting}
        if len(variants) != 1:
            return guess
        return replace(
            fitting[0], python=guess.python, also_pythons=guess.also_pythons, targets=guess.targets
        )

    @cached_property
    def _planned(self) -> dict[re.Pattern[str], list[Cell]]:
        """The cells of the matrix, by a pattern for a local version that ends with their label."""
        planned = defaultdict(list)
        for cell in whole_matrix(self.settings, Project()):
            values = dict.fromkeys(PORTABLE_FIELDS, _ANY_TEXT) | cell_values(cell)
            if values["torch"] == "nightly":
                values["torch"] = _ANY_NIGHTLY
            with suppress(UsageError):  # It is for `plan` to report a bad label.
                label = re.escape(render_label(cell, self.settings, values))
                label = label.replace(_ANY_NIGHTLY, _NIGHTLY).replace(_ANY_TEXT, ".+")
                planned[re.compile(rf"(.+\.)?{label}")].append(cell)
        return planned


def _contradicts(guess: Cell, planned: Cell) -> bool:
    """Whether the wheel itself shows another Python, platform, torch or major version of CUDA."""
    if planned.python not in (guess.python, *guess.also_pythons):
        return True
    if guess.platform is not planned.platform:
        return True
    if guess.cuda and (not planned.cuda or planned.cuda.major != guess.cuda.major):
        return True
    if not guess.torch:
        return False
    if not planned.torch:
        return True
    if planned.torch.nightly:
        return not guess.torch.nightly
    series = {torch.release.series for torch in (guess.torch, *guess.also_torches)}
    return planned.torch.release.series not in series


def _guess_cell(checked: WheelUnderCheck, settings: Settings) -> Cell:
    """Return a cell for the settings' Pythons and torches that the wheel can be installed with."""
    pythons = _pythons(checked, settings)
    torches = _torches(checked, settings)
    torch = torches[0] if torches else None
    images: list[Image] = []
    for binary in checked.entries or checked.binaries:
        images += binary.images
    targets = targets_of(images)
    accelerator = _accelerator(checked, torch, targets)
    return Cell(
        pythons[0],
        torch,
        accelerator,
        checked.label.cxx11_abi,
        checked.wheel.name.known_platform or Platform.current() or Platform.LINUX_X86_64,
        torch_build=accelerator if torch else None,
        targets=targets,
        also_pythons=tuple(pythons[1:]),
        also_torches=tuple(torches[1:]),
        vendor_torch=checked.label.is_for_vendor,
    )


def _pythons(checked: WheelUnderCheck, settings: Settings) -> list[Python]:
    """Return the one Python that the tags name, or else those of the settings that they allow."""
    name = checked.wheel.name
    oldest = name.oldest_python or Python(0)
    if name.abi.startswith("cp") or (name.abi == "none" and name.python.startswith("cp")):
        return [Python(oldest.minor, free_threaded=name.abi.endswith("t"))]
    fitting = [python for python in settings.python if python >= oldest]
    if name.abi == "abi3":
        fitting = [python for python in fitting if not python.free_threaded]
    if fitting:
        return sorted(fitting)
    return [max(oldest, Python(sys.version_info.minor))]


def _torches(checked: WheelUnderCheck, settings: Settings) -> list[Torch]:
    """Return the torch in the label, or else those of the settings that the requirement allows."""
    nightly = re.search(f"torch({_NIGHTLY})", checked.wheel.name.version.local or "")
    if nightly:
        return [Torch.parse(nightly[1])]
    if checked.label.torch:
        return [Torch(False, checked.label.torch)]
    if not any(binary.uses_torch for binary in checked.binaries):
        return []
    allowed = [torch.release for torch in checked.torches]
    if not allowed:
        return []
    fitting = set()
    for torch in settings.torch:
        if any(release.within(torch.release) for release in allowed):
            fitting.add(replace(torch, build=""))
    return sorted(fitting) or [Torch(False, allowed[0].series)]


def _accelerator(checked: WheelUnderCheck, torch: Torch | None, targets: Targets) -> Accelerator:
    """Return the accelerator in the label. The binaries fill in what the label leaves open."""
    labelled = checked.label.accelerator
    if labelled and labelled.kind != "cuda":
        return labelled
    if labelled and labelled.version:
        if len(labelled.version.parts) > 1:
            return labelled
        major = labelled.version.major
    else:
        binaries = checked.entries or checked.binaries
        major = max((binary.cuda_major or 0 for binary in binaries), default=0)
    if major:
        return Accelerator("cuda", _cuda_release(checked, torch, major))
    if any(arch.gfx for arch in targets.archs):
        return Accelerator("rocm")
    return CPU


def _cuda_release(checked: WheelUnderCheck, torch: Torch | None, major: int) -> Release:
    """Return the likeliest CUDA of a major version.

    That is the one of PyPI's torch, or else the newest that compiled any of the wheel's GPU code.
    """
    facts = compat.torch_facts(torch) if torch else None
    if facts and facts.pypi_cuda.major == major:
        return facts.pypi_cuda
    toolkits = []
    for binary in checked.binaries:
        for image in binary.images:
            if image.toolkit and image.toolkit.major == major:
                toolkits.append(image.toolkit)
    return max(toolkits, default=Release((major,)))
