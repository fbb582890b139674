"""The input of every rule: a wheel, and what is expected of it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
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
from gpuwheel.wheels.combined import Build, Contents, contents_of
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.linkage import Linkage
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.wheel import Wheel

Destination = Literal["pypi", "github"]

_COMMON_PYTHON = Python(12)
# Extras with names like these are for a project's developers, not for its users.
_FOR_DEVELOPERS = re.compile(r"test|dev|doc|lint|bench|example|typing|build|^ci$")
# These common requirements supply no shared library to other packages.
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
    """The libraries outside a wheel. They can be read only during a build."""

    def find(self, name: str) -> Linkage | None:
        """Return the library that the loader would take for this name, if the build has it."""

    def of_packages(self, names: Collection[str]) -> Mapping[str, Linkage]:
        """Return the libraries in these packages, as far as the build has them, by file name."""

    @property
    def interpreter(self) -> frozenset[str] | None:
        """The symbols that Python offers to its modules, if they can be read."""

    @property
    def linkable(self) -> Sequence[str]:
        """The names of the libraries that a project may have forgotten to link."""


@dataclass(frozen=True)
class Choice:
    """The build that the loader of a combined wheel would take beside one torch."""

    torch: str  # This is how a message names that torch.
    build: Build | None  # It is None if no build fits.


@dataclass(frozen=True)
class Expectations:
    """What a build or a user expects of a wheel, beyond what the wheel says about itself."""

    cell: Cell | None = None  # The wheel was built for this cell.
    targets_were_asked_for: bool = True  # If not, the cell has the toolkit's default architectures.
    stable_abi: bool = False
    gpus: Sequence[Arch] = ()
    driver: int | None = None
    torch: TorchLibraries | None = None
    clashes: Sequence[str] = ()  # Each is a conflict between the wheel's requirements and torch's.
    destinations: Sequence[Destination] = ()
    gpu_names: Mapping[Arch, str] = field(default_factory=dict)  # These are the user's own models.
    libraries: Libraries | None = None
    kernel_sources: Iterable[str] = ()  # These are the project's. Only a build knows them.
    failed_sources: Sequence[str] = ()  # These are the kernel sources that did not compile.
    choice: Choice | None = None  # In a combined wheel, `torch` and `clashes` are for this build.
    is_planned: bool = True  # If not, a cell is only what a combined wheel says of its build.

    def title_of(self, gpu: Arch) -> str:
        """Return how a message names a GPU."""
        return gpu_title(gpu, self.gpu_names.get(gpu, ""))

    @property
    def targets(self) -> Targets:
        """The architectures of the cell, if there is one."""
        return self.cell.targets if self.cell else Targets()


@dataclass(frozen=True)
class TorchBuild:
    """A torch that an installer may put beside the wheel."""

    release: Release
    cuda_major: int | None  # It is None if it is not known.
    cxx11_abi: bool


@dataclass(frozen=True)
class WheelUnderCheck:
    """A wheel with its expectations, and the facts about them that several rules need."""

    wheel: Wheel
    expectations: Expectations = Expectations()

    @property
    def binaries(self) -> list[Binary]:
        return self.wheel.binaries

    @property
    def has_gpu_code(self) -> bool:
        return any(binary.kernels or binary.has_code_elsewhere for binary in self.binaries)

    @cached_property
    def contents(self) -> Contents | None:
        """Its list of builds, if it is a combined wheel."""
        return contents_of(self.wheel)

    @cached_property
    def label(self) -> Label:
        return Label.of(self.wheel.name.version)

    @cached_property
    def accelerator(self) -> Accelerator | None:
        """The build of torch that the wheel is meant for. None means the one on PyPI."""
        cell = self.expectations.cell
        if cell:
            return cell.torch_build or cell.accelerator
        return self.label.accelerator

    @property
    def platform(self) -> Platform:
        return self.wheel.name.known_platform or Platform.LINUX_X86_64

    @cached_property
    def entries(self) -> list[Binary]:
        """The binaries that the package certainly loads: extension modules, and users of torch.

        Any other binary may be a plug-in that is loaded only on some machines.
        """
        return [binary for binary in self.binaries if binary.is_module or binary.uses_torch]

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The requirements that apply on the wheel's platform, always or with a user's extra."""
        applying = []
        for requirement in self.wheel.requirements:
            named = re.findall(r'extra == "([^"]*)"', str(requirement.marker))[:10]
            extras = [extra for extra in named if not _FOR_DEVELOPERS.search(extra)]
            if any(self.applies(requirement, extra) for extra in ("", *extras)):
                applying.append(requirement)
        return applying

    @property
    def python(self) -> Python:
        """The Python that the wheel is for, or a common one if it is for many."""
        oldest = self.wheel.name.oldest_python
        if oldest is None:
            return _COMMON_PYTHON
        if self.wheel.name.abi.startswith("cp"):
            return oldest
        return max(oldest, _COMMON_PYTHON)

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether the requirement's marker holds where the wheel is installed, or is unreadable."""
        if not requirement.marker:
            return True
        environment = {
            "sys_platform": "linux",
            "platform_system": "Linux",
            "os_name": "posix",
            "platform_machine": self.platform.machine,
            "python_version": str(self.python.release),
            "python_full_version": f"{self.python.release}.0",
            "extra": extra,
        }
        if self.platform is Platform.WIN_AMD64:
            environment.update(
                sys_platform="win32",
                platform_system="Windows",
                os_name="nt",
                platform_machine="AMD64",
            )
        try:
            return requirement.marker.evaluate(environment)
        except (UndefinedComparison, UndefinedEnvironmentName, InvalidVersion):
            return True

    @cached_property
    def required(self) -> set[str]:
        """The normalised names of its requirements."""
        return {canonicalize_name(requirement.name) for requirement in self.requirements}

    @cached_property
    def other_requirements(self) -> set[str]:
        """The names of the requirements, other than torch, that may install or load libraries."""
        return self.required - _PLAIN_PACKAGES

    @cached_property
    def possible_suppliers(self) -> set[str]:
        """The names of the requirements whose libraries are not known."""
        return {name for name in self.other_requirements if not name.startswith("nvidia-")}

    @cached_property
    def companions(self) -> list[str]:
        """The requirements that are pinned to the wheel's own version, as parts of one release."""
        own = SpecifierSet(f"=={self.wheel.name.version.public}")
        names = {
            canonicalize_name(each.name) for each in self.requirements if each.specifier == own
        }
        names.discard(canonicalize_name(self.wheel.name.distribution))
        return sorted(self.possible_suppliers & names)

    @property
    def uses_only_stable_abi(self) -> bool:
        """Whether its binaries use torch, but none of its C++ symbols."""
        users = [binary for binary in self.binaries if binary.uses_torch]
        return bool(users) and not any(binary.torch_cxx_imports for binary in users)

    @cached_property
    def has_torch(self) -> bool:
        return "torch" in self.required or any(binary.uses_torch for binary in self.binaries)

    @cached_property
    def torch_specifier(self) -> SpecifierSet | None:
        return self.specifier_of("torch")

    def specifier_of(self, package: str) -> SpecifierSet | None:
        """Return the versions of `package` that the wheel allows, or None if it is not required.

        The requirement of an extra counts only if there is no other.
        """
        found = []
        for requirement in self.requirements:
            if canonicalize_name(requirement.name) == package:
                found.append(requirement)
        if not found:
            return None
        without_extra = [requirement for requirement in found if self.applies(requirement)]
        counted = without_extra or found[:1]
        return SpecifierSet(",".join(str(requirement.specifier) for requirement in counted))

    @cached_property
    def is_for_vendor_torch(self) -> bool:
        """Whether the wheel is meant for a torch that is not one of PyTorch's own builds.

        A label can say so, or show it by naming a C++ ABI that PyTorch's build does not have.
        """
        if self.expectations.cell:
            return compat.is_for_vendor_torch(self.expectations.cell)
        if self.label.is_for_vendor:
            return True
        if not self.label.torch:
            return False
        official = self.torch_build(self.label.torch)
        return official is not None and self.label.cxx11_abi not in (None, official.cxx11_abi)

    def torch_build(self, release: Release) -> TorchBuild | None:
        """Return the build of a torch release that goes with the wheel, if the release is known."""
        facts = _facts(release)
        if facts is None:
            return None
        build = self.accelerator or Accelerator("cuda", facts.pypi_cuda)
        # PyPI's torch is known to have that CUDA only on Linux x86-64.
        is_build_known = self.accelerator is not None or self.platform is Platform.LINUX_X86_64
        cuda_major = None
        if is_build_known and build.kind == "cuda" and build.version:
            cuda_major = build.version.major
        return TorchBuild(release, cuda_major, facts.cxx11_abi(build, self.platform))

    @cached_property
    def torches(self) -> list[TorchBuild]:
        """The released torches that the wheel's requirement allows."""
        if self.torch_specifier is None or self.is_for_vendor_torch:
            return []
        # A requirement may have a label, as in torch==2.8.0+cu126.
        local = f"+{self.accelerator}" if self.accelerator else ""
        builds = []
        for release in compat.torch_releases():
            if f"{release}{local}" in self.torch_specifier:
                build = self.torch_build(release)
                if build:
                    builds.append(build)
        if self.expectations.cell or not all(map(self._was_never_built, builds)):
            return builds

        # No allowed torch was built for the label's CUDA, so users will have the one from PyPI.
        from_pypi = []
        for build in builds:
            facts = _facts(build.release)
            assert facts is not None
            from_pypi.append(replace(build, cuda_major=facts.pypi_cuda.major))
        return from_pypi

    def _was_never_built(self, build: TorchBuild) -> bool:
        """Whether PyTorch is known not to have published this release for this CUDA major."""
        facts = _facts(build.release)
        if not build.cuda_major or not facts or facts.certainty != "full":
            return False
        for other in facts.builds[self.platform]:
            if other.kind == "cuda" and other.version and other.version.major == build.cuda_major:
                return False
        return True


def _facts(torch: Release) -> compat.TorchFacts | None:
    return compat.torch_facts(Torch(False, torch))
