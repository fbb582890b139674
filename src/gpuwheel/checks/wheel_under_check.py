"""What the rules look at: a wheel, and what is claimed or demanded of it."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpuwheel.core import compat
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.gpus import gpu_title
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.linkage import Linkage
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.wheel import Wheel

Destination = Literal["pypi", "github"]

_FOR_DEVELOPERS = re.compile(r"test|dev|doc|lint|bench|example|typing|build|^ci$")
# Common requirements that supply no shared library to others.
_PLAIN_PACKAGES = {
    "numpy",
    "torch",
    "packaging",
    "ninja",
    "einops",
    "setuptools",
    "typing-extensions",
    "pytest",
}


class Libraries(Protocol):
    """The libraries outside a wheel. Only a build has them at hand."""

    def find(self, name: str) -> Linkage | None:
        """Return the library that the loader would take for this name, if it is at hand."""

    def of_packages(self, names: Collection[str]) -> Mapping[str, Linkage]:
        """Return the libraries of those of these packages that the build had, by file name."""

    @property
    def interpreter(self) -> frozenset[str] | None:
        """The symbols that Python offers to its modules, if they can be read."""

    @property
    def linkable(self) -> Sequence[str]:
        """The names of the libraries that a project may have forgotten to link."""


@dataclass(frozen=True)
class Expectations:
    """What is claimed for a wheel, beyond what it says itself."""

    cell: Cell | None = None  # the one that it was built for
    targets_were_asked_for: bool = True  # as opposed to being the toolkit's default
    stable_abi: bool = False
    gpus: Sequence[Arch] = ()
    driver: int | None = None
    torch: TorchLibraries | None = None
    clashes: Sequence[str] = ()  # between the wheel's requirements and that torch's
    destinations: Sequence[Destination] = ()
    gpu_names: Mapping[Arch, str] = field(default_factory=dict)  # as their owner knows them
    libraries: Libraries | None = None

    def title_of(self, gpu: Arch) -> str:
        return gpu_title(gpu, self.gpu_names.get(gpu, ""))

    @property
    def targets(self) -> Targets:
        return self.cell.targets if self.cell else Targets()


@dataclass(frozen=True)
class TorchBuild:
    """A torch that an installer may put beside the wheel."""

    release: Release
    cuda_major: int | None  # None where that is not known
    cxx11_abi: bool


@dataclass(frozen=True)
class WheelUnderCheck:
    wheel: Wheel
    expectations: Expectations = Expectations()

    @property
    def binaries(self) -> list[Binary]:
        return self.wheel.binaries

    @cached_property
    def label(self) -> Label:
        return Label.of(self.wheel.name.version)

    @cached_property
    def accelerator(self) -> Accelerator | None:
        """The build of torch that the wheel is meant for, where that need not be PyPI's."""
        cell = self.expectations.cell
        return (cell.torch_build or cell.accelerator) if cell else self.label.accelerator

    @property
    def platform(self) -> Platform:
        return self.wheel.name.known_platform or Platform.LINUX_X86_64

    @cached_property
    def entries(self) -> list[Binary]:
        """The binaries that the package loads for certain. Any other may be a plug-in for some machines only."""
        return [binary for binary in self.binaries if binary.is_module or binary.uses_torch]

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Those that apply on its platform: always, or with an extra that is meant for users."""

        def extras(requirement: Requirement) -> list[str]:
            named = re.findall(r'extra == "([^"]*)"', str(requirement.marker))[:10]
            return ["", *(extra for extra in named if not _FOR_DEVELOPERS.search(extra))]

        return [
            r for r in self.wheel.requirements if any(self.applies(r, extra) for extra in extras(r))
        ]

    @property
    def python(self) -> Python:
        """The Python that it is for, or a usual one if it serves many."""
        oldest = self.wheel.name.oldest_python
        if oldest and self.wheel.name.abi.startswith("cp"):
            return oldest
        return max(oldest or Python(0), Python(12))

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        is_windows = self.platform is Platform.WIN_AMD64
        python = self.python
        environment = {
            "sys_platform": "win32" if is_windows else "linux",
            "platform_system": "Windows" if is_windows else "Linux",
            "os_name": "nt" if is_windows else "posix",
            "platform_machine": "AMD64" if is_windows else self.platform.machine,
            "python_version": str(python.release),
            "python_full_version": f"{python.release}.0",
            "extra": extra,
        }
        with suppress(UndefinedComparison, UndefinedEnvironmentName, InvalidVersion):
            return not requirement.marker or requirement.marker.evaluate(environment)
        return True

    @cached_property
    def required(self) -> set[str]:
        """The normalised names of its requirements."""
        return {canonicalize_name(requirement.name) for requirement in self.requirements}

    @cached_property
    def other_requirements(self) -> set[str]:
        """The names of the requirements that may bring or load libraries, torch apart."""
        return self.required - _PLAIN_PACKAGES

    @cached_property
    def possible_suppliers(self) -> set[str]:
        """The names of the requirements whose libraries are not known."""
        return {name for name in self.other_requirements if not name.startswith("nvidia-")}

    @cached_property
    def has_torch(self) -> bool:
        return "torch" in self.required or any(binary.uses_torch for binary in self.binaries)

    @cached_property
    def torch_specifier(self) -> SpecifierSet | None:
        return self.specifier_of("torch")

    def specifier_of(self, package: str) -> SpecifierSet | None:
        """None if it does not require it. An extra's requirement counts only where there is no other."""
        found = [r for r in self.requirements if canonicalize_name(r.name) == package]
        found = [r for r in found if self.applies(r, "")] or found[:1]
        return SpecifierSet(",".join(str(r.specifier) for r in found)) if found else None

    @cached_property
    def is_for_vendor_torch(self) -> bool:
        """Whether it is meant for a torch that is not PyTorch's own build, as with another C++ ABI."""
        if self.expectations.cell:
            return compat.is_for_vendor_torch(self.expectations.cell)
        labelled = self.label.torch and self.torch_build(self.label.torch)
        return self.label.is_for_vendor or bool(
            labelled and self.label.cxx11_abi not in (None, labelled.cxx11_abi)
        )

    def torch_build(self, release: Release) -> TorchBuild | None:
        if (facts := _facts(release)) is None:
            return None
        build = self.accelerator or Accelerator("cuda", facts.pypi_cuda)
        is_cuda = build.kind == "cuda" and (
            self.accelerator or self.platform is Platform.LINUX_X86_64
        )
        major = build.version.major if is_cuda and build.version else None
        return TorchBuild(release, major, facts.cxx11_abi(build, self.platform))

    @cached_property
    def torches(self) -> list[TorchBuild]:
        """The released ones that its requirement allows."""
        if self.torch_specifier is None or self.is_for_vendor_torch:
            return []
        local = f"+{self.accelerator}" if self.accelerator else ""  # as in torch==2.8.0+cu126
        allowed = [r for r in compat.torch_releases() if f"{r}{local}" in self.torch_specifier]
        builds = [build for release in allowed if (build := self.torch_build(release))]
        if self.expectations.cell or not all(map(self._was_never_built, builds)):
            return builds
        # The label leads to no torch, so users will have PyPI's.
        return [
            replace(b, cuda_major=facts.pypi_cuda.major)
            for b in builds
            if (facts := _facts(b.release))
        ]

    def _was_never_built(self, build: TorchBuild) -> bool:
        if (
            not build.cuda_major
            or not (facts := _facts(build.release))
            or facts.certainty != "full"
        ):
            return False
        cudas = (other.version for other in facts.builds[self.platform] if other.kind == "cuda")
        return not any(cuda and cuda.major == build.cuda_major for cuda in cudas)


def _facts(torch: Release) -> compat.TorchFacts | None:
    return compat.torch_facts(Torch(False, torch))
