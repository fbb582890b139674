"""Describes the installed torch, and finds the build that fits it."""

import os
import sys
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Table = dict[str, Any]
    Numbers = tuple[int, ...]


class Torch:
    """The installed torch. `kind` is cuda, rocm or cpu, and `toolkit` is that toolkit's version."""

    def __init__(self, version: str, kind: str, toolkit: str, cxx11_abi: "bool | None") -> None:
        self.version = version
        self.kind = kind
        self.toolkit = _numbers(toolkit)[:2]
        self.cxx11_abi = cxx11_abi
        public = version.partition("+")[0]
        self.release = (*_numbers(public), 0, 0)[:3]
        self.is_release = public.partition(".post")[0].replace(".", "").isdigit()


def _numbers(version: str) -> "Numbers":
    """Return the numbers with which a version starts."""
    start = version[: len(version) - len(version.lstrip("0123456789."))]
    return tuple(int(part) for part in start.split(".") if part)


def choose(builds: "Sequence[Table]", torch: Torch) -> "Table | None":
    """Return the build for this torch, if there is one.

    A build for an older toolkit comes before one for a newer, which may call newer functions.
    """
    has_gpu_builds = any(build["kind"] != "cpu" for build in builds)
    fitting = []
    for build in builds:
        same_toolkit = build["kind"] == torch.kind and build["toolkit"][:1] == torch.toolkit[:1]
        same_abi = build["cxx11_abi"] in (None, torch.cxx11_abi)
        if _has_version(build, torch) and same_abi and (same_toolkit or not has_gpu_builds):
            fitting.append(build)
    not_newer = [build for build in fitting if build["toolkit"] <= torch.toolkit]
    if not_newer:
        return max(not_newer, key=lambda build: (build["toolkit"], build["oldest"]))
    if fitting:
        return min(reversed(fitting), key=lambda build: build["toolkit"])
    return None


def _has_version(build: "Table", torch: Torch) -> bool:
    if torch.release < build["oldest"] or torch.release in build["except"]:
        return False
    if build["below"] is None:  # It uses only the stable ABI, which every later torch keeps.
        return torch.is_release or torch.release > build["oldest"]
    # A nightly's or a vendor's torch has other C++ symbols than the release of the same number.
    return torch.is_release and torch.release < build["below"]


def installed_torch() -> "Torch | None":
    """Describe torch. Importing it takes a second, so its files are read if it is not imported."""
    if not hasattr(sys.modules.get("torch"), "__version__"):  # A mock of torch lacks that too.
        spec = machinery.PathFinder.find_spec("torch")
        if spec and spec.origin:
            try:
                return _torch_in(os.path.dirname(spec.origin))
            except (OSError, KeyError):
                pass
    try:
        torch = __import__("torch")
    except ModuleNotFoundError as error:
        if error.name == "torch":
            return None
        raise
    if not hasattr(torch, "__version__"):  # A folder named torch may be all that is left of it.
        return None
    values = {**vars(torch.version), "__version__": str(torch.__version__)}
    return _torch_of(values, bool(torch._C._GLIBCXX_USE_CXX11_ABI))


def _torch_in(folder: str) -> Torch:
    values = {}
    with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
        for line in file:
            target, _, value = line.partition("=")
            if value.strip().startswith(("'", '"')):
                values[target.partition(":")[0].strip()] = value.strip().strip("'\"")
    if os.name == "nt":
        return _torch_of(values, None)
    with open(os.path.join(folder, "lib", "libc10.so"), "rb") as library:
        # This is in the name of a function of c10 that takes a std::string of the new ABI. In
        # PyTorch's wheels, the names are near the end.
        return _torch_of(values, library.read().rfind(b"_ZN3c106DeviceC1ERKNSt7__cxx11") >= 0)


def _torch_of(values: "Table", cxx11_abi: "bool | None") -> Torch:
    """`values` are those of torch/version.py, in which older torches have only HIP's version."""
    version = values["__version__"]
    rocm = values.get("rocm") or values.get("hip")
    if rocm:
        return Torch(version, "rocm", rocm, cxx11_abi)
    if values.get("cuda"):
        return Torch(version, "cuda", values["cuda"], cxx11_abi)
    return Torch(version, "cpu", "", cxx11_abi)
