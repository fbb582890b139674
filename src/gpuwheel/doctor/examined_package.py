"""A package under examination: its native files, and what happened when it was imported."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Host
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library
from gpuwheel.doctor.trace import real_place
from gpuwheel.doctor.trial_import import TrialImport, try_importing
from gpuwheel.wheels.binary import Binary, read_binary, read_linkage
from gpuwheel.wheels.installed import InstalledPackage, top_level_of
from gpuwheel.wheels.torch_abi import TorchLibraries
from gpuwheel.wheels.view import Damaged, View

_RUNTIMES = (
    "nvidia-",
    "rocm-sdk",
    "triton",
    "pytorch-triton",
)  # they are examined through what loads them


@dataclass(frozen=True)
class ExaminedPackage:
    package: InstalledPackage
    environment: Environment
    torch: TorchLibraries | None  # the environment's
    files: Mapping[Path, Binary]
    damaged: Sequence[PurePosixPath]
    trial: TrialImport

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
        has_chosen = not self.trial.failed and any(
            binary.uses_torch and not binary.is_module for binary in opened
        )
        certain = [*opened, self.plug_in]
        return [
            b
            for b in self.files.values()
            if b in certain or b.is_module or (b.uses_torch and not has_chosen)
        ]

    @cached_property
    def plug_in(self) -> Binary | None:
        """The one file with GPU code, if the import leaves it for later, as ONNX Runtime's does."""
        path = _only_gpu_code(self.files)
        is_late = path and path not in self.trial.opened
        return self.files[path] if path and is_late and not _is_entry(self.files[path]) else None

    @property
    def unjudged(self) -> str | None:
        """Why a fault may have gone unseen."""
        if self.trial.failed and not self.has_failed:
            return "torch does not import"
        if self.environment.gpus and any(binary.kernels for binary in self.files.values()):
            is_judged = self.trial.failed or any(binary.kernels for binary in self.binaries)
            return None if is_judged else "the import loads none of the libraries with GPU code"
        return None

    @cached_property
    def checked(self) -> WheelUnderCheck:
        has_amd = {bool(image.arch.gfx) for binary in self.binaries for image in binary.images}
        archs = self.environment.archs
        gpus = [
            gpu for gpu in archs if bool(gpu.gfx) in has_amd
        ] or archs  # another vendor's may only drive a screen
        driver, names = self.environment.driver_branch, self.environment.gpu_names
        expectations = Expectations(gpus=gpus, gpu_names=names, driver=driver, torch=self.torch)
        return WheelUnderCheck(self.package.as_wheel(self.binaries), expectations)

    @property
    def requirements(self) -> list[Requirement]:
        """Those that an installer takes here, from an index, without their markers."""
        environment = self.environment
        here = {
            "python_version": str(environment.python.release),
            "python_full_version": environment.python_version,
        }
        named = (
            requirement for requirement in self.checked.wheel.requirements if not requirement.url
        )
        with suppress(ValueError):  # a marker that compares nonsense
            taken = (r for r in named if not r.marker or r.marker.evaluate(here | {"extra": ""}))
            return [Requirement(str(requirement).partition(";")[0]) for requirement in taken]
        return []

    def binary_at(self, path: str) -> Binary | None:
        return self.files.get(real_place(path))


def is_gpu_extension(package: InstalledPackage) -> bool:
    """Told from the files' headers alone, which is quick. A damaged file may be anything."""
    for name, path in {} if package.name.startswith(_RUNTIMES) else package.libraries.items():
        try:
            with path.open("rb") as file:
                linkage = read_linkage(View(file))
        except (Damaged, OSError):
            return True
        needs_a_gpu = linkage and any(
            cuda_library_of(other) or is_rocm_library(other) for other in linkage.needed
        )
        if linkage and (linkage.gpu_sections or needs_a_gpu or Binary(name, linkage).uses_torch):
            return True
    return False


def _is_entry(binary: Binary) -> bool:
    return binary.is_module or binary.uses_torch


def _only_gpu_code(files: Mapping[Path, Binary]) -> Path | None:
    """Among several, a package chooses for itself."""
    paths = [path for path, binary in files.items() if binary.kernels]
    return paths[0] if len(paths) == 1 else None


def admit(
    host: Host, environment: Environment, torch: TorchLibraries | None, package: InstalledPackage
) -> ExaminedPackage:
    libraries = package.libraries
    if package.name == "torch" and environment.torch:  # conda keeps them in a package of their own
        paths = environment.torch.site.glob("torch/lib/*torch*.*")
        libraries = {
            PurePosixPath("torch/lib", path.name): path
            for path in paths
            if path.suffix in (".so", ".dll")
        }
    files, damaged = {}, []
    for name, path in libraries.items():
        try:
            with path.open("rb") as file:
                if binary := read_binary(name, View(file)):
                    files[real_place(path)] = binary
        except (Damaged, OSError):
            damaged.append(name)
    trial = try_importing(
        host, environment, *_imports(package, files, has_torch=bool(environment.torch))
    )
    return ExaminedPackage(package, environment, torch, files, damaged, trial)


def _imports(
    package: InstalledPackage, files: Mapping[Path, Binary], *, has_torch: bool
) -> tuple[list[str], list[str]]:
    """What a user would import, and the native files that this may leave for later."""
    if package.name == "torch":
        return ["torch"], []
    entries = {path: binary for path, binary in files.items() if _is_entry(binary)}
    importable = (
        binary
        for binary in (entries or files).values()
        if binary.is_module or binary.path.parts[1:]
    )
    owners = {top_level_of(binary.path) for binary in importable}
    own = package.name.replace("-", "_")
    tops = sorted(
        (top for top in package.top_level if top in owners or top.lower() == own),
        key=lambda top: top != own,
    )
    later = [
        ".".join((*binary.path.parts[:-1], binary.path.name.partition(".")[0]))
        if binary.is_module
        else str(path)
        for path, binary in entries.items()
        if binary.kernels or binary.uses_torch
    ]
    later += [str(path)] if (path := _only_gpu_code(files)) and path not in entries else []
    uses_torch = has_torch and any(binary.uses_torch for binary in files.values())
    return ["torch"] * uses_torch + tops, later
