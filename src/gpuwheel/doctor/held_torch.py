"""Advises a torch for which an installed combined wheel has a build."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from gpuwheel.checks.rule import some
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.environment import Environment
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor import other_torch
from gpuwheel.doctor.combination import Combination
from gpuwheel.doctor.commands import install
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.wheels.choice import build_for, torch_build_of
from gpuwheel.wheels.combined import Build, Contents


@dataclass(frozen=True)
class HeldTorch:
    """One of PyTorch's own builds of torch, and the build that the loader takes beside it."""

    release: Release
    accelerator: Accelerator
    is_on_pypi: bool
    build: Build


def held_torches(environment: Environment, contents: Contents) -> Iterator[HeldTorch]:
    """Yield each torch for this Python and platform that a build fits, the oldest first."""
    for release in compat.torch_releases():
        facts = compat.torch_facts(Torch(False, release))
        if facts is None:
            continue
        for accelerator in other_torch.builds_of(environment, release):
            abi = facts.cxx11_abi(accelerator, environment.platform)
            build = build_for(contents, Version(str(release)), accelerator, abi)
            if build:
                is_on_pypi = facts.is_on_pypi(accelerator, environment.platform, environment.python)
                yield HeldTorch(release, accelerator, is_on_pypi, build)


def held_torch(inventory: Inventory, combination: Combination) -> Remedy | None:
    """Advise the least change of torch that gives another build, which runs on this machine."""
    environment = inventory.environment
    package = combination.package
    usable = []
    for held in held_torches(environment, combination.contents):
        if held.build is not combination.build and _runs_here(environment, held):
            usable.append(held)
    if not usable:
        return None
    best = max(usable, key=lambda held: _preference(inventory, combination, held))
    title = f"Install the torch for its build {best.build.name}"
    remedy = other_torch.installing(environment, title, best.release, best.accelerator)
    if best.build.extra:
        wanted = f"{package.name}[{best.build.extra}]=={package.version}"
        extra = install(environment, wanted, f"torch=={best.release}")
        remedy = replace(remedy, command=f"{remedy.command} && {extra}")
    objections = _objections(inventory, combination, best)
    if objections:
        remedy = replace(remedy, note=f"But {some(objections)}.")
    return remedy


def _runs_here(environment: Environment, held: HeldTorch) -> bool:
    """Whether the torch and the build suit the GPUs and the driver, as far as those are known."""
    kind = held.accelerator.kind
    if kind == "cpu":
        return not environment.gpus
    if kind == "cuda" and not other_torch.suits_machine(environment, held.accelerator, None):
        return False
    gpus = [gpu for gpu in environment.archs if bool(gpu.gfx) == (kind == "rocm")]
    if environment.gpus and not gpus:
        return False
    cell = held.build.cell
    if not cell.targets.every:
        return True
    driver = environment.driver_branch
    compiles_ptx = not (driver and cell.toolkit and driver < driver_for(cell.toolkit))
    for gpu in gpus:
        has_machine_code = any(arch.runs_on(gpu) for arch in cell.targets.archs)
        has_ptx = any(arch.jits_on(gpu) for arch in cell.targets.ptx)
        if not has_machine_code and not (has_ptx and compiles_ptx):
            return False
    return True


def _objections(inventory: Inventory, combination: Combination, held: HeldTorch) -> list[str]:
    """Return the requirements of other packages that rule this torch out."""
    objections = []
    for name, allowed in inventory.requirers("torch").items():
        if name != combination.package.name and f"{held.release}+{held.accelerator}" not in allowed:
            objections.append(f"{inventory.packages[name]} requires torch{allowed}")
    return objections


def _preference(
    inventory: Inventory, combination: Combination, held: HeldTorch
) -> tuple[object, ...]:
    """Return a sort key that is highest for the torch that disturbs the environment least."""
    torch = inventory.environment.torch
    toolkit = held.accelerator.version
    has_same_kind = has_same_release = has_same_major = False
    if torch:
        has_same_kind = held.accelerator.kind == torch.build.kind
        has_same_release = held.release == torch.release
        if toolkit and torch.build.version:
            has_same_major = toolkit.major == torch.build.version.major
    return (
        -len(_objections(inventory, combination, held)),
        has_same_kind,
        has_same_release,
        has_same_major,
        held.is_on_pypi,
        held.release,
        held.accelerator == torch_build_of(held.build),
        toolkit or Release(()),
    )
