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
from gpuwheel.sources.project import Project


def matching(
    settings: Settings, project: Project, environment: Environment, flags: Collection[str]
) -> Settings:
    """`flags` are the keys that the command line gives. Its choice of toolkit and architectures stands."""
    torch = None
    if (settings.torch or project.mentions_torch) and (torch := environment.torch) is None:
        fix = "Install the torch that you want first."
        raise UsageError(
            f"the project builds against torch, and {environment.executable} has none", fix
        )
    _require_agreement(settings, environment, torch, flags)
    axes: dict[str, Any] = {
        "python": (environment.python,),
        "platforms": (environment.platform,),
        "cxx11_abi": (),
    }
    axes |= {"exclude": (), "only": (), "expect_cells": None, "torch": ()}
    if torch:
        axes |= _torch_axes(environment, torch)
    if {"cuda", "rocm"} & set(flags):
        axes |= {"cpu": False, **{key: () for key in ("cuda", "rocm") if key not in flags}}
    elif (build := torch.build if torch else _accelerator(environment, settings)).version:
        axes |= {"cuda": (), "rocm": (), "cpu": False, build.kind: (build.version,)}
    else:
        axes |= {"cuda": (), "rocm": (), "cpu": True}
    cell: dict[str, Any] = {"image": None}
    gpus = [
        gpu for gpu in environment.archs if bool(gpu.gfx) == bool(axes.get("rocm", settings.rocm))
    ]
    if gpus and "archs" not in flags:
        cell["archs"] = Targets.of(gpus)
    if torch and torch.is_vendors:  # which may find its libraries only through this
        cell["environment_pass"] = (*settings.environment_pass, "LD_LIBRARY_PATH")
    last = Override(Selector({}), Layer(cell, dict.fromkeys(cell, Place("--match"))))
    matched = replace(
        environment, gpus=[gpu for gpu in environment.gpus if "archs" in cell and gpu.arch in gpus]
    )
    return replace(settings, **axes, overrides=(*settings.overrides, last), matched=matched).under(
        last.layer
    )


def _require_agreement(
    settings: Settings,
    environment: Environment,
    torch: InstalledTorch | None,
    flags: Collection[str],
) -> None:
    if "python" in flags and settings.python != (environment.python,):
        raise UsageError(
            f"the environment of --match has {environment.python}, so leave out --python"
        )
    if not torch:
        return
    has = f"the environment of --match has {torch}"
    if "torch" in flags and not all(
        torch.release.within(named.release) and named.build in ("", str(torch.build))
        for named in settings.torch
    ):
        raise UsageError(f"{has}, so leave out --torch")
    its = torch.build.version
    if (
        "cuda" in flags
        and its
        and any(
            torch.build.kind != "cuda" or cuda.major != its.major for cuda in settings.cuda or ()
        )
    ):
        raise UsageError(
            f"{has}, so --cuda cannot be another major version than its {torch.build.title}"
        )


def _torch_axes(environment: Environment, torch: InstalledTorch) -> dict[str, object]:
    is_nightly = torch.version.dev is not None and not torch.is_vendors
    named = Torch(is_nightly, torch.release, str(torch.version.dev) * is_nightly)
    if (facts := compat.torch_facts(named)) is None:
        raise UsageError(
            f"{torch} is too old: the oldest is {compat.torch_releases()[0].series} (--match)"
        )
    is_usual = (
        not environment.glibc
        or facts.cxx11_abi(torch.build, environment.platform) == torch.cxx11_abi
    )
    return {"torch": (named,), "cxx11_abi": () if is_usual else (torch.cxx11_abi,)}


def _accelerator(environment: Environment, settings: Settings) -> Accelerator:
    """For a project without torch: that of a torch that is there anyway, or the newest that the machine runs."""
    if environment.torch and environment.torch.build.version:
        return environment.torch.build
    if environment.gpus and all(gpu.gfx for gpu in environment.archs) and settings.rocm:
        return Accelerator("rocm", max(settings.rocm))
    if not (driver := environment.driver_branch):
        if settings.cuda and len(settings.cuda) == 1:
            return Accelerator("cuda", settings.cuda[0])
        raise UsageError(
            f"{environment.executable} has no torch for a GPU, and the machine no NVIDIA driver (--match)",
            "Say which toolkit to build with: --cuda 13.0, or --rocm 7.1.",
        )
    if toolkit := toolkit_for(environment, settings.cuda or compat.cuda_series()):
        return Accelerator("cuda", toolkit)
    which = "of the settings" if settings.cuda else "that gpuwheel knows"
    raise UsageError(f"no CUDA {which} suits driver {driver} and this machine's GPUs (--match)")


def toolkit_for(environment: Environment, candidates: Iterable[Release]) -> Release | None:
    """The newest that the driver came with, or else the oldest that runs on it."""
    driver = environment.driver_branch or 0

    def suits(toolkit: Release) -> bool:
        facts, gpus = compat.cuda_facts(toolkit), (gpu for gpu in environment.archs if not gpu.gfx)
        return bool(
            facts
            and driver_for(Release((toolkit.major,))) <= driver
            and facts.archs.issuperset(gpus)
        )

    usable = list(filter(suits, candidates))
    return max(
        (toolkit for toolkit in usable if driver_for(toolkit) <= driver),
        default=min(usable, default=None),
    )
