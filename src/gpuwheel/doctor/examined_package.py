"""Reads an installed package's native files, and records what happens when it is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch
from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import UsageError
from gpuwheel.core.host import Host
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.doctor.combination import Combination, is_combined, read_combination
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.doctor.modules import has_module, is_entry, names_to_import, without_superseded
from gpuwheel.doctor.trace import real_place
from gpuwheel.doctor.trial_import import TrialImport, try_importing
from gpuwheel.wheels.binary import Binary, read_binary, read_linkage
from gpuwheel.wheels.combined import Build
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.metadata import with_header
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.view import Damaged, View

# Packages with these prefixes are examined only through the packages that load them.
RUNTIMES = ("nvidia-", "rocm-sdk", "triton", "pytorch-triton")


@dataclass(frozen=True)
class ExaminedPackage:
    """Everything that is known about one package, from which its diagnoses are made."""

    package: InstalledPackage
    inventory: Inventory
    torch: TorchLibraries | None  # This is the environment's torch.
    # A combined wheel has only those of the chosen build. Each binary there has its usual path.
    files: Mapping[Path, Binary]
    damaged: Sequence[PurePosixPath]  # These are named as in its RECORD.
    trial: TrialImport
    gap: str | None = None  # This says what could not be read or imported.

    @property
    def combination(self) -> Combination | None:
        return self.inventory.combinations.get(self.package.name)

    @property
    def build(self) -> Build | None:
        """The build that is loaded, if this is a combined wheel and one fits."""
        return self.combination.build if self.combination else None

    @property
    def environment(self) -> Environment:
        return self.inventory.environment

    @property
    def is_torch(self) -> bool:
        return self.package.name == "torch"

    @property
    def has_failed(self) -> bool:
        """Whether the package's own import failed, and not the import of torch before it."""
        return bool(self.trial.failed) and (self.is_torch or self.trial.failed != "torch")

    @property
    def failure(self) -> str:
        """One line that says how the import failed."""
        return f"`import {self.trial.failed}` fails: {self.trial.short_error}"

    @cached_property
    def binaries(self) -> list[Binary]:
        """The native files that the package uses, and whose faults therefore matter.

        A package may ship several libraries for torch and load one. It does not need the others.
        """
        opened = [binary for path, binary in self.files.items() if path in self.trial.opened]
        opened_a_library = any(binary.uses_torch and not binary.is_module for binary in opened)
        has_chosen = opened_a_library and not self.trial.failed
        # It may have a bridge to torch, as cuda-core does, for those who pass it tensors.
        works_without_torch = opened and not (self.trial.failed or self.environment.torch)
        is_torch_optional = works_without_torch and not self._requires_torch()
        used = []
        for binary in self.files.values():
            is_loaded = binary in opened or binary is self.plug_in
            if is_torch_optional and binary.uses_torch and not is_loaded:
                continue
            if is_loaded or binary.is_module or (binary.uses_torch and not has_chosen):
                used.append(binary)
        return used

    def _requires_torch(self) -> bool:
        return self.package.name in self.inventory.requirers("torch")

    @cached_property
    def plug_in(self) -> Binary | None:
        """The only file with GPU code, if it is loaded after the import, as in ONNX Runtime."""
        path = _only_gpu_code(self.files)
        if path is None or path in self.trial.opened or is_entry(self.files[path]):
            return None
        return self.files[path]

    @property
    def unjudged(self) -> str | None:
        """The reason why a fault may have gone unseen, if there is one."""
        if self.gap:
            return self.gap
        if self.trial.failed:
            return None if self.has_failed else "torch does not import"
        has_kernels = any(binary.kernels for binary in self.files.values())
        loads_kernels = any(binary.kernels for binary in self.binaries)
        if self.environment.gpus and has_kernels and not loads_kernels:
            return "the import loads none of the libraries with GPU code"
        return None

    @cached_property
    def checked(self) -> WheelUnderCheck:
        """The package as a wheel that is expected to work on this machine, with this torch."""
        expectations = Expectations(
            gpus=self._relevant_gpus(),
            gpu_names=self.environment.gpu_names,
            driver=self.environment.driver_branch,
            torch=self.torch,
        )
        wheel = self.package.as_wheel(self.binaries)
        if self.build:  # The whole wheel admits the torches of its other builds too.
            requires = [*self.build.requires, f"torch{self.build.torch}"]
            metadata = with_header(wheel.info["METADATA"], "Requires-Dist", requires)
            wheel = replace(wheel, info={"METADATA": metadata})
        return WheelUnderCheck(wheel, expectations)

    def _relevant_gpus(self) -> list[Arch]:
        """Return the GPUs of the vendors that the package has code for, or else all of them.

        A GPU of another vendor may be there only to drive a screen.
        """
        vendors = set()
        for binary in self.binaries:
            for image in binary.images:
                vendors.add(_vendor_of(image.arch))
        gpus = self.environment.archs
        return [gpu for gpu in gpus if _vendor_of(gpu) in vendors] or gpus

    @property
    def requirements(self) -> list[Requirement]:
        """The requirements that an installer would take from an index here, without markers."""
        return self.inventory.requirements_of(self.package)

    def binary_at(self, path: str) -> Binary | None:
        """Return the package's own binary at this path, if there is one."""
        return self.files.get(real_place(path))


def is_gpu_extension(package: InstalledPackage) -> bool:
    """Whether the package has GPU code, or links torch or a GPU library.

    This reads only the headers of its files, which is quick. A damaged file could be any of these.
    """
    if package.name.startswith(RUNTIMES):
        return False
    if is_combined(package):
        return True
    for name, path in package.libraries.items():
        try:
            with path.open("rb") as file:
                linkage = read_linkage(View(file))
        except (Damaged, OSError):
            return True
        if not linkage:
            continue
        if linkage.gpu_sections or Binary(name, linkage).uses_torch:
            return True
        if any(cuda_library_of(needed) or is_rocm_library(needed) for needed in linkage.needed):
            return True
    return False


def _vendor_of(arch: Arch) -> str:
    return "amd" if arch.gfx else "nvidia"


def _only_gpu_code(files: Mapping[Path, Binary]) -> Path | None:
    """Return the file with GPU code, if there is only one. Among several, a package chooses."""
    paths = [path for path, binary in files.items() if binary.kernels]
    return paths[0] if len(paths) == 1 else None


def read_and_import(
    host: Host,
    inventory: Inventory,
    torch: TorchLibraries | None,
    package: InstalledPackage,
    asked: str = "",
) -> ExaminedPackage:
    """Read the package's native files, and import it in a process of its own.

    `asked` is the name that the user gave, which is imported too if it is one of its modules.
    """
    environment = inventory.environment
    if is_combined(package):
        return _read_and_import_build(host, inventory, torch, package, asked)
    files, damaged = _read(_libraries_of(package, environment))
    if package.name == "torch":
        names = ["torch"]
        if asked.startswith("torch.") and has_module(package, asked):
            names.append(asked)
        trial = try_importing(host, environment, names)
        return ExaminedPackage(package, inventory, torch, files, damaged, trial)
    names = names_to_import(package, files.values(), asked)
    gap = None if names else "doctor found no module of it to import"
    has_torch = environment.torch or "torch" in inventory.packages
    if has_torch and any(binary.uses_torch for binary in files.values()):
        names.insert(0, "torch")
    trial = try_importing(host, environment, names, _loaded_later(files))
    return ExaminedPackage(package, inventory, torch, files, damaged, trial, gap)


def _read_and_import_build(
    host: Host,
    inventory: Inventory,
    torch: TorchLibraries | None,
    package: InstalledPackage,
    asked: str,
) -> ExaminedPackage:
    """Do the same for the build that a combined wheel's loader takes."""
    environment = inventory.environment
    first = []
    if environment.torch or "torch" in inventory.packages:
        first.append("torch")
    try:
        combination = read_combination(package, environment)
    except UsageError as error:
        trial = try_importing(host, environment, first + names_to_import(package, [], asked))
        return ExaminedPackage(package, inventory, torch, {}, [], trial, error.message)

    files, unreadable = _read(combination.libraries)
    stored = combination.stored
    damaged = [PurePosixPath(stored.get(str(name), name)) for name in unreadable]
    # A namespace package does not start the loader, which the later loads need.
    names = [*first, *names_to_import(package, files.values(), asked), combination.contents.loader]
    # Only for a placeholder does the loader first load what the stored library needs.
    at_usual_paths = {package.site / binary.path: binary for binary in files.values()}
    trial = try_importing(host, environment, names, _loaded_later(at_usual_paths))
    return ExaminedPackage(package, inventory, torch, files, damaged, trial)


def _read(
    libraries: Mapping[PurePosixPath, Path],
) -> tuple[dict[Path, Binary], list[PurePosixPath]]:
    """Return the binaries by their real places, and the names of those that cannot be read."""
    files = {}
    damaged = []
    for name, path in libraries.items():
        try:
            with path.open("rb") as file:
                binary = read_binary(name, View(file))
            if binary:
                files[real_place(path)] = binary
        except (Damaged, OSError):
            damaged.append(name)
    return files, damaged


def _libraries_of(package: InstalledPackage, environment: Environment) -> dict[PurePosixPath, Path]:
    if package.name != "torch" or not environment.torch:
        return without_superseded(package.libraries, environment.python)
    # torch's RECORD may not list its libraries, since conda keeps them in another package.
    libraries = {}
    for path in environment.torch.site.glob("torch/lib/*torch*.*"):
        if path.suffix in (".so", ".dll"):
            libraries[PurePosixPath("torch/lib", path.name)] = path
    return libraries


def _loaded_later(files: Mapping[Path, Binary]) -> list[str]:
    """Return the modules and library paths that the package may load only once it is used."""
    later = []
    for path, binary in files.items():
        if not is_entry(binary) or not (binary.kernels or binary.uses_torch):
            continue
        if binary.is_module:
            stem = binary.path.name.partition(".")[0]
            later.append(".".join((*binary.path.parts[:-1], stem)))
        else:
            later.append(str(path))
    gpu_file = _only_gpu_code(files)
    if gpu_file and not is_entry(files[gpu_file]):
        later.append(str(gpu_file))
    return later
