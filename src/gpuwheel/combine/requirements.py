"""Merges the builds' requirements other than torch, so that none pulls in two CUDA majors."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import some
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import RecordedWheel

_Key = tuple[str, str]  # A requirement's name and its marker.
_OF_A_TOOLKIT = re.compile(r"^(nvidia|amd|hip|nccl|cudnn)|cuda|rocm|-cu\d+$")


@dataclass(frozen=True)
class Merged:
    """The requirements of a combined wheel."""

    always: Sequence[Requirement]
    by_extra: Mapping[str, Sequence[Requirement]]  # Only the builds of one toolkit have these.
    narrowed: Sequence[Requirement]  # Some builds would accept more versions of these.

    def warnings(self, project: str) -> Iterator[str]:
        """Yield what an installer does otherwise than with a labelled wheel."""
        for extra, needed in self.by_extra.items():
            yield (
                f"only the {extra} builds require {some(needed)}, so their users must install "
                f"{project}[{extra}]"
            )
        if self.narrowed:
            yield (
                f"it requires {some(self.narrowed)} for every build, although some ask for less. "
                "An installer replaces a torch that pins another version"
            )

    def lines(self) -> list[Requirement]:
        """Return them all, with the markers that name the extras."""
        lines = list(self.always)
        for extra, requirements in self.by_extra.items():
            for requirement in requirements:
                line = Requirement(str(requirement))
                condition = f"({requirement.marker}) and " if requirement.marker else ""
                line.marker = Marker(f'{condition}extra == "{extra}"')
                lines.append(line)
        return lines


def extra_of(cell: Cell) -> str:
    """Return the name of the extra for a cell's toolkit: cu13, rocm7 or cpu."""
    accelerator = cell.accelerator
    if accelerator.version is None:
        return "cpu"
    prefix = "cu" if accelerator.kind == "cuda" else accelerator.kind
    return f"{prefix}{accelerator.version.major}"


def merge_requirements(wheels: Sequence[RecordedWheel]) -> Merged:
    """Require what any build does, but move a toolkit's own packages into an extra."""
    toolkits = {extra_of(wheel.cell) for wheel in wheels}
    always, narrowed = [], []
    by_extra = defaultdict(list)
    for (name, marker), by_toolkit in _requirements_of(wheels).items():
        found = [requirement for each in by_toolkit.values() for requirement in each]
        is_same = len(set(found)) == 1
        is_common = len(toolkits) == 1 or (is_same and len(by_toolkit) == len(toolkits))
        if _OF_A_TOOLKIT.search(name) and not is_common and "extra" not in marker:
            for extra, requirements in by_toolkit.items():
                by_extra[extra].append(_narrowed(requirements) or _refuse(name, wheels))
            continue
        always.append(_narrowed(found) or _refuse(name, wheels))
        if not is_same:
            narrowed.append(always[-1])
    return Merged(always, dict(sorted(by_extra.items())), narrowed)


def _requirements_of(wheels: Sequence[RecordedWheel]) -> dict[_Key, dict[str, list[Requirement]]]:
    """Return the requirements by their name and marker, and then by the toolkit that has them."""
    found: dict[_Key, dict[str, list[Requirement]]] = defaultdict(lambda: defaultdict(list))
    for wheel in wheels:
        for requirement in wheel.wheel.requirements:
            name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
            if name != "torch" or "extra" in marker:
                found[name, marker][extra_of(wheel.cell)].append(requirement)
    return found


def _narrowed(requirements: Sequence[Requirement]) -> Requirement | None:
    """Return one requirement that satisfies all of these, if there can be one."""
    merged = Requirement(str(requirements[0]))
    for requirement in requirements[1:]:
        if requirement.url != merged.url:
            return None
        merged.specifier &= requirement.specifier
        merged.extras |= requirement.extras
    return None if merged.specifier.is_unsatisfiable() else merged


def _refuse(name: str, wheels: Sequence[RecordedWheel]) -> Requirement:
    lines = [f"no one version of {name} suits every build:"]
    for wheel in wheels:
        for requirement in wheel.wheel.requirements:
            if canonicalize_name(requirement.name) == name:
                lines.append(f"{wheel.cell.id} requires {requirement}")
    raise CannotCombine(
        "\n".join(lines), f'Give all builds one requirement, as in requires = ["{name}"].'
    )
