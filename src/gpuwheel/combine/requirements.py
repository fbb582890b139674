"""Merges the builds' requirements other than torch, so that none pulls in two CUDA majors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import RecordedWheel

_Key = tuple[str, str]  # A requirement's name and its marker.


@dataclass(frozen=True)
class Merged:
    """The requirements of a combined wheel."""

    always: Sequence[Requirement]
    by_extra: Mapping[str, Sequence[Requirement]]  # Only the builds of one toolkit have these.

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
    """Keep what the builds of every toolkit require, and move the rest into extras."""
    by_toolkit = defaultdict(list)
    for wheel in wheels:
        by_toolkit[extra_of(wheel.cell)].append(wheel)
    needs = {extra: _needs_of(of_toolkit) for extra, of_toolkit in by_toolkit.items()}

    always: dict[_Key, Requirement] = {}
    by_extra = defaultdict(list)
    for extra, needed in needs.items():
        for key, requirement in needed.items():
            everywhere = [other[key] for other in needs.values() if key in other]
            common = _narrowed(everywhere) if len(everywhere) == len(needs) else None
            if common:
                always[key] = common
            elif "extra" in key[1]:  # Nobody gets it without asking.
                always[key] = _narrowed(everywhere) or _refuse(key[0], wheels)
            else:
                by_extra[extra].append(requirement)
    return Merged(list(always.values()), dict(by_extra))


def _needs_of(wheels: Sequence[RecordedWheel]) -> dict[_Key, Requirement]:
    """Return what satisfies all these builds of one toolkit."""
    found = defaultdict(list)
    for wheel in wheels:
        for requirement in wheel.wheel.requirements:
            name = canonicalize_name(requirement.name)
            if name != "torch" or requirement.marker:
                found[name, str(requirement.marker or "")].append(requirement)
    needs: dict[_Key, Requirement] = {}
    for key, requirements in found.items():
        needs[key] = _narrowed(requirements) or _refuse(key[0], wheels)
    return needs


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
