"""A package under examination: its native files, and what happened when it was imported."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from gpuwheel.checks.subject import Promises, Subject
from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Host
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.doctor.trace import real_place
from gpuwheel.doctor.trial import Trial, try_importing
from gpuwheel.wheels.binary import Binary, read_binary, read_linkage
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.view import Damaged, View

_RUNTIMES = ("nvidia-", "rocm-sdk", "triton", "pytorch-triton")  # they are examined through what loads them


@dataclass(frozen=True)
class Patient:
    package: InstalledPackage
    environment: Environment
    torch: TorchLibraries | None  # the environment's
    files: Mapping[Path, Binary]
    damaged: Sequence[PurePosixPath]
    trial: Trial

    @property
    def is_torch(self) -> bool:
        return self.package.name == "torch"

    @property
    def has_failed(self) -> bool:
        """Whether its own import did, and not that of torch before it."""
        return bool(self.trial.failed) and (self.is_torch or self.trial.failed != "torch")

    @cached_property
    def binaries(self) -> list[Binary]:
        """Those that count. A package that has chosen among its libraries does not need the others."""
        opened = [binary for path, binary in self.files.items() if path in self.trial.opened]
        has_chosen = not self.trial.failed and any(binary.uses_torch and not binary.is_module for binary in opened)
        return [b for b in self.files.values() if b in opened or b.is_module or (b.uses_torch and not has_chosen)]

    @cached_property
    def subject(self) -> Subject:
        has_amd = {bool(image.arch.gfx) for binary in self.binaries for image in binary.images}
        archs = self.environment.archs
        gpus = [gpu for gpu in archs if bool(gpu.gfx) in has_amd] or archs  # another vendor's may only drive a screen
        promises = Promises(gpus=gpus, driver=self.environment.driver_branch, torch=self.torch)
        return Subject(self.package.as_wheel(self.binaries), promises)

    def binary_at(self, path: str) -> Binary | None:
        return self.files.get(real_place(path))


def is_gpu_extension(package: InstalledPackage) -> bool:
    """Told from the files' headers alone, which is quick."""
    for name, path in {} if package.name.startswith(_RUNTIMES) else package.libraries.items():
        with suppress(Damaged, OSError), path.open("rb") as file:
            if linkage := read_linkage(View(file)):
                needs_a_gpu = any(cuda_library_of(other) or is_rocm_library(other) for other in linkage.needed)
                if linkage.gpu_sections or needs_a_gpu or Binary(name, linkage).uses_torch:
                    return True
    return False


def admit(host: Host, environment: Environment, torch: TorchLibraries | None, package: InstalledPackage) -> Patient:
    libraries = package.libraries
    if package.name == "torch" and environment.torch:  # conda keeps them in a package of their own
        paths = environment.torch.site.glob("torch/lib/*torch*.*")
        libraries = {PurePosixPath("torch/lib", path.name): path for path in paths if path.suffix in (".so", ".dll")}
    files, damaged = {}, []
    for name, path in libraries.items():
        try:
            with path.open("rb") as file:
                if binary := read_binary(name, View(file)):
                    files[real_place(path)] = binary
        except (Damaged, OSError):
            damaged.append(name)
    trial = try_importing(host, environment, *_imports(package, files, has_torch=bool(environment.torch)))
    return Patient(package, environment, torch, files, damaged, trial)


def _imports(
    package: InstalledPackage, files: Mapping[Path, Binary], *, has_torch: bool
) -> tuple[list[str], list[str]]:
    """What a user would import, and the native files that this may leave for later."""
    if package.name == "torch":
        return ["torch"], []
    entries = {path: binary for path, binary in files.items() if binary.is_module or binary.uses_torch}
    importable = (binary for binary in (entries or files).values() if binary.is_module or binary.path.parts[1:])
    owners = {binary.path.parts[0].partition(".")[0] for binary in importable}
    own = package.name.replace("-", "_")
    tops = sorted((top for top in package.top_level if top in owners or top.lower() == own), key=lambda top: top != own)
    later = [
        ".".join((*binary.path.parts[:-1], binary.path.name.partition(".")[0])) if binary.is_module else str(path)
        for path, binary in entries.items()
        if binary.kernels or binary.uses_torch
    ]
    uses_torch = has_torch and any(binary.uses_torch for binary in files.values())
    return ["torch"] * uses_torch + tops, later
