"""Narrows the settings to the one cell that an existing environment needs."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from gpuwheel.core import compat
from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release, Torch
from gpuwheel.settings.model import Layer, Override, Settings
from gpuwheel.settings.places import Place
from gpuwheel.settings.selector import Selector


def matching(
    settings: Settings, environment: Environment, flags: Collection[str], *, uses_torch: bool
) -> Settings:
    """Return `settings` with axes that give the one cell for `environment`.

    `flags` are the keys that the command line has set. Its toolkit and architectures are kept.
    """
    torch = _torch_to_match(environment) if uses_torch else None
    _require_agreement(settings, environment, torch, flags)
    axes: dict[str, Any] = {
        "python": (environment.python,),
        "platforms": (environment.platform,),
        "torch": (),
        "cxx11_abi": (),
        "exclude": (),
        "only": (),
        "expect_cells": None,
        "combine": settings.combine and "combine" in flags,
    }
    if torch:
        axes |= _torch_axes(environment, torch)
    axes |= _accelerator_axes(settings, environment, torch, flags)

    is_amd = bool(axes.get("rocm", settings.rocm))
    gpus = [gpu for gpu in environment.gpus if bool(gpu.arch.gfx) == is_amd]
    if "archs" in flags:
        gpus = []
    values: dict[str, Any] = {"image": None}
    if gpus:
        values["archs"] = Targets.of(gpu.arch for gpu in gpus)
    if torch and torch.is_vendors:  # such a torch may find its libraries only through this variable
        values["environment_pass"] = (*settings.environment_pass, "LD_LIBRARY_PATH")

    # As the last override, these values win over those of every other.
    layer = Layer(values, dict.fromkeys(values, Place("--match")))
    overrides = (*settings.overrides, Override(Selector({}), layer))
    matched = replace(environment, gpus=gpus)
    return replace(settings, **axes, overrides=overrides, matched=matched).under(layer)


def _torch_to_match(environment: Environment) -> InstalledTorch:
    if environment.torch is None:
        raise UsageError(
            f"the project builds against torch, and {environment.executable} has none",
            "Install the torch that you want first.",
        )
    return environment.torch


def _require_agreement(
    settings: Settings,
    environment: Environment,
    torch: InstalledTorch | None,
    flags: Collection[str],
) -> None:
    """Refuse a --python, --torch or --cuda that contradicts the environment."""
    if "python" in flags and settings.python != (environment.python,):
        message = f"the environment of --match has {environment.python}, so leave out --python"
        raise UsageError(message)
    if not torch:
        return
    has = f"the environment of --match has {torch}"
    if "torch" in flags:
        for named in settings.torch:
            if not torch.release.within(named.release) or named.build not in ("", str(torch.build)):
                raise UsageError(f"{has}, so leave out --torch")
    if "cuda" in flags and torch.build.version:
        for cuda in settings.cuda or ():
            if torch.build.kind != "cuda" or cuda.major != torch.build.version.major:
                raise UsageError(
                    f"{has}, so --cuda cannot be another major version than its {torch.build.title}"
                )


def _torch_axes(environment: Environment, torch: InstalledTorch) -> dict[str, object]:
    if torch.version.dev is not None and not torch.is_vendors:
        named = Torch(True, torch.release, str(torch.version.dev))
    else:
        named = Torch(False, torch.release)
    facts = compat.torch_facts(named)
    if facts is None:
        oldest = compat.torch_releases()[0].series
        raise UsageError(f"{torch} is too old: the oldest is {oldest} (--match)")
    usual_abi = facts.cxx11_abi(torch.build, environment.platform)
    if environment.glibc and torch.cxx11_abi != usual_abi:
        return {"torch": (named,), "cxx11_abi": (torch.cxx11_abi,)}
    return {"torch": (named,)}


def _accelerator_axes(
    settings: Settings,
    environment: Environment,
    torch: InstalledTorch | None,
    flags: Collection[str],
) -> dict[str, object]:
    axes: dict[str, object] = {"cuda": (), "rocm": (), "cpu": False}
    if "cuda" in flags or "rocm" in flags:
        return {axis: value for axis, value in axes.items() if axis not in flags}
    build = torch.build if torch else _accelerator(environment, settings)
    if build.version:
        axes[build.kind] = (build.version,)
    else:
        axes["cpu"] = True
    return axes


def _accelerator(environment: Environment, settings: Settings) -> Accelerator:
    """Choose the CUDA or ROCm for a project without torch.

    It is that of the environment's torch, if there is one, or else the newest that suits the GPU.
    """
    if environment.torch and environment.torch.build.version:
        return environment.torch.build
    if environment.gpus and all(gpu.gfx for gpu in environment.archs) and settings.rocm:
        return Accelerator("rocm", max(settings.rocm))
    driver = environment.driver_branch
    if not driver:
        if settings.cuda and len(settings.cuda) == 1:
            return Accelerator("cuda", settings.cuda[0])
        raise UsageError(
            f"{environment.executable} has no torch for a GPU, "
            "and the machine no NVIDIA driver (--match)",
            "Say which toolkit to build with: --cuda 13.0, or --rocm 7.1.",
        )
    toolkit = toolkit_for(environment, settings.cuda or compat.cuda_series())
    if toolkit:
        return Accelerator("cuda", toolkit)
    which = "of the settings" if settings.cuda else "that gpuwheel knows"
    raise UsageError(f"no CUDA {which} suits driver {driver} and this machine's GPUs (--match)")


def toolkit_for(environment: Environment, candidates: Iterable[Release]) -> Release | None:
    """Choose a toolkit that compiles for the machine's GPUs, and whose code its driver runs.

    The newest that is no newer than the driver is best. A driver also runs the code of later
    toolkits of the same major version, so the oldest of those comes second.
    """
    driver = environment.driver_branch or 0
    gpus = [gpu for gpu in environment.archs if not gpu.gfx]
    usable = []
    for toolkit in candidates:
        facts = compat.cuda_facts(toolkit)
        runs_on_driver = driver_for(Release((toolkit.major,))) <= driver
        if facts and runs_on_driver and facts.archs.issuperset(gpus):
            usable.append(toolkit)
    no_newer = [toolkit for toolkit in usable if driver_for(toolkit) <= driver]
    if no_newer:
        return max(no_newer)
    return min(usable, default=None)
