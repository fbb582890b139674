"""Says why a wheel in an index does not fit an environment.

Each reason follows a count in the report, as in "3 for another Python", and is a key in its JSON.
"""

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.checks.manylinux import oldest_glibc
from gpuwheel.core import compat
from gpuwheel.core.environment import Environment
from gpuwheel.core.gpus import driver_for, gpu_title
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor.candidates import Candidate


def misfit_by_name(candidate: Candidate, environment: Environment) -> str | None:
    """Return the first reason against a wheel that shows without opening it."""
    return (
        _by_tags(candidate, environment)
        or _by_torch_label(candidate, environment)
        or _by_accelerator(candidate, environment)
        or _by_abi(candidate, environment)
    )


def misfit_by_contents(
    candidate: Candidate, torch_specifier: SpecifierSet | None, environment: Environment
) -> str | None:
    """Return the first reason against a wheel that has been opened."""
    if candidate.is_combined and candidate.build is None:
        return "without a build for your torch"
    return (
        _by_accelerator(candidate, environment)  # Opening it may have shown its CUDA version.
        or _by_code(candidate, environment)
        or _by_requirement(torch_specifier, environment)
    )


def _by_tags(candidate: Candidate, environment: Environment) -> str | None:
    name = candidate.name
    is_for_platform = name.platform == "any" or name.known_platform is environment.platform
    if not is_for_platform or "musl" in name.platform:
        return "for another platform"

    python = environment.python
    version = (3, python.minor)
    usable = set(tags.cpython_tags(version, [python.tag], ["any"]))
    usable.update(tags.compatible_tags(version, python.tag, ["any"]))
    has_usable_tag = usable & tags.parse_tag(f"{name.python}-{name.abi}-any")
    if not has_usable_tag or not _allows_python(candidate, environment):
        return "for another Python"

    glibc = oldest_glibc(name.platform)
    if glibc and environment.glibc and glibc > environment.glibc:
        return "for a newer glibc"
    return None


def _allows_python(candidate: Candidate, environment: Environment) -> bool:
    """Whether the wheel's Requires-Python allows this Python, or cannot be read."""
    try:
        allowed = SpecifierSet(candidate.requires_python or "")
    except InvalidSpecifier:
        return True
    return allowed.contains(environment.python_version.rstrip("+"), prereleases=True)


def _by_torch_label(candidate: Candidate, environment: Environment) -> str | None:
    label = candidate.label
    torch = environment.torch
    if label.torch and not (torch and _is_same_or_later_patch(torch.release, label.torch)):
        return "for another torch"
    if label.is_for_vendor and not (torch and torch.is_vendors):
        return "for a vendor's torch"
    return None


def _is_same_or_later_patch(installed: Release, labelled: Release) -> bool:
    return installed.series == labelled.series and installed >= labelled


def _by_accelerator(candidate: Candidate, environment: Environment) -> str | None:
    labelled = candidate.label.accelerator
    if not labelled:
        return None
    if environment.torch and (labelled.version or candidate.label.torch or environment.gpus):
        installed = environment.torch.build
        is_other_major = (
            labelled.version is not None
            and installed.version is not None
            and labelled.version.major != installed.version.major
        )
        if labelled.kind != installed.kind or is_other_major:
            return f"not for {installed.title}"
    elif environment.gpus:
        kinds = {"rocm" if gpu.gfx else "cuda" for gpu in environment.archs}
        if labelled.kind not in kinds:
            return "not for your GPU's vendor"

    if labelled.kind == "cuda" and labelled.version and environment.driver_branch:
        needed = driver_for(Release((labelled.version.major,)))
        if needed > environment.driver_branch:
            return "for a newer driver"
    return None


def _by_abi(candidate: Candidate, environment: Environment) -> str | None:
    """Compare the C++ ABIs. A label that names none means that of PyTorch's own build."""
    label = candidate.label
    torch = environment.torch
    if not torch:
        return None
    abi = label.cxx11_abi
    if abi is None and label.torch and label.accelerator:
        facts = compat.torch_facts(Torch(False, torch.release))
        if facts:
            abi = facts.cxx11_abi(label.accelerator, environment.platform)
    if environment.glibc and abi not in (None, torch.cxx11_abi):
        return "for the other C++ ABI"
    return None


def _by_code(candidate: Candidate, environment: Environment) -> str | None:
    driver = environment.driver_branch
    if candidate.driver and driver and candidate.driver > driver:
        return "for a newer driver"
    targets = candidate.targets
    if not targets:
        return None
    is_for_amd = bool(targets.every[0].gfx)
    for gpu in environment.archs:
        if bool(gpu.gfx) != is_for_amd:
            continue
        has_machine_code = any(arch.runs_on(gpu) for arch in targets.archs)
        has_ptx = any(arch.jits_on(gpu) for arch in targets.ptx)
        if not has_machine_code and not has_ptx:
            return f"without code for {gpu_title(gpu, environment.gpu_names[gpu])}"
    return None


def _by_requirement(wanted: SpecifierSet | None, environment: Environment) -> str | None:
    torch = environment.torch
    if wanted and torch and not wanted.contains(torch.version, prereleases=True):
        return "for another torch"
    return None
