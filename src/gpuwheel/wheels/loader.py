"""Chooses this package's build for the installed torch. gpuwheel has put it into the wheel.

Each file that depends on the build is stored below this folder, and a placeholder lies where the
package looks for it. So the package finds its files as it always does, and `start` makes Python
load the stored file in place of the placeholder.

This runs under the user's Python, so it takes only the standard library, and little of it: each
module that it imported would add to the time of the package's own import.
"""

import builtins
import io
import os
import sys
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Table = dict[str, Any]
    Numbers = tuple[int, ...]

BUILD = ""  # `start` sets this to the name of the chosen build.

_SITE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_wheel: "Table" = {}
_build: "Table" = {}
_paths_by_file_name: "dict[str, list[str]]" = {}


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


def _installed_torch() -> "Torch | None":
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


def _no_build_message(torch: "Torch | None") -> str:
    name = _wheel["name"]
    installed = "torch is not installed"
    if torch:
        installed = f"the installed torch is {torch.version} for {_toolkit_title(torch)}"
        if torch.cxx11_abi is not None:
            installed += f", with the {'new' if torch.cxx11_abi else 'old'} C++ ABI"
    lines = [f"{name} {_wheel['version']} has no build for this environment: {installed}."]
    lines.append("It has builds for:")
    lines += [f"  {build['title']}" for build in _wheel["builds"]]
    lines.append(
        f"Install one of those torches, or a release of {name} that has a build for yours, "
        f"or build {name} from its source."
    )
    return "\n".join(lines)


def _toolkit_title(torch: Torch) -> str:
    if torch.kind == "cpu":
        return "the CPU"
    return ("CUDA " if torch.kind == "cuda" else "ROCm ") + ".".join(map(str, torch.toolkit))


def start(wheel: "Table") -> None:
    """Choose the build, and redirect the ways in which a package loads its files."""
    global BUILD  # noqa: PLW0603
    _wheel.update(wheel)
    torch = _installed_torch()
    build = torch and choose(wheel["builds"], torch)
    if not build:
        raise ImportError(_no_build_message(torch))
    _build.update(build)
    BUILD = build["name"]
    for path in (*build["files"], *wheel["shims"]):
        _paths_by_file_name.setdefault(os.path.normcase(os.path.basename(path)), []).append(path)

    _redirect_extensions()
    _redirect_ctypes()
    if None in build["files"].values():
        _hide_absent_modules()
    if wheel["has_data"]:
        _redirect_open()


def _full(path: str) -> str:
    return os.path.join(_SITE, *path.split("/"))


def _real(file: str) -> str:
    return os.path.normcase(os.path.realpath(file))


def _placeholder(file: object) -> str:
    """Return the path in the wheel that `file` is a placeholder for, or else an empty text."""
    if not isinstance(file, (str, bytes, os.PathLike)):
        return ""
    name = os.fsdecode(file)
    for path in _paths_by_file_name.get(os.path.normcase(os.path.basename(name)), ()):
        if _real(name) == _real(_full(path)):
            return str(_wheel["shims"].get(path, path))
    return ""


def _for_reading(file: "Any") -> "Any":
    """Return the file to open in place of `file`. A Python shim runs the right file itself."""
    path = _placeholder(file)
    if path and not os.fsdecode(file).endswith(".py"):
        return _stored(path)
    return file


def _absent(path: str) -> str:
    return f"the build {BUILD} of {_wheel['name']} has no {path}"


def _stored(path: str) -> str:
    """Return the chosen build's file for a placeholder."""
    stored = _build["files"][path]
    if stored is None:
        raise FileNotFoundError(2, _absent(path), _full(path))
    return _full(stored)


def _load(path: str, load: "Callable[[str], Any]") -> "Any":
    """Call `load` on the stored file, after loading the libraries that its RPATH cannot name."""
    import ctypes

    try:
        for library in _build["preload"].get(path, ()):
            ctypes.CDLL(_full(library))
        return load(_stored(path))
    except (ImportError, OSError) as error:
        if not _build["extra"] or "No such file" not in str(error):
            raise
        needed = f"{_wheel['name']}[{_build['extra']}]"
        raise type(error)(f"{error}\nIts build {BUILD} needs the packages of {needed}.") from None


def _redirect_extensions() -> None:
    create_module = machinery.ExtensionFileLoader.create_module

    def create_chosen_module(loader: "Any", spec: "Any") -> "Any":
        path = _placeholder(spec.origin)
        if not path:
            return create_module(loader, spec)

        def create(stored: str) -> "Any":
            return create_module(loader, machinery.ModuleSpec(spec.name, loader, origin=stored))

        try:
            module = _load(path, create)
        except OSError as error:
            raise ImportError(str(error), name=spec.name, path=spec.origin) from None
        module.__file__ = spec.origin
        return module

    machinery.ExtensionFileLoader.create_module = create_chosen_module  # type: ignore


def _redirect_ctypes() -> None:
    """Redirect ctypes, and with it torch.ops.load_library."""
    import ctypes

    initialise = ctypes.CDLL.__init__

    def initialise_chosen(library: "Any", name: "Any", *arguments: "Any", **options: "Any") -> None:
        path = _placeholder(name)
        # The system looks for a name without a folder on its own search path.
        if path and os.path.dirname(name):
            _load(path, lambda stored: initialise(library, stored, *arguments, **options))
        else:
            initialise(library, name, *arguments, **options)

    ctypes.CDLL.__init__ = initialise_chosen  # type: ignore


def _hide_absent_modules() -> None:
    """Keep importlib from finding the placeholder of a module that only other builds have."""
    find_spec = machinery.FileFinder.find_spec

    def find_present_spec(finder: "Any", name: str, target: "Any" = None) -> "Any":
        spec = find_spec(finder, name, target)
        path = _placeholder(spec and spec.origin)
        if path and _build["files"][path] is None:
            return None
        return spec

    machinery.FileFinder.find_spec = find_present_spec  # type: ignore


class _Open:
    """Stands for `open`. A function would become a method where a class holds it."""

    def __init__(self, original: "Callable[..., Any]") -> None:
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = "open"
        self.__module__ = "builtins"
        self.__doc__ = original.__doc__

    def __call__(self, file: "Any", *arguments: "Any", **options: "Any") -> "Any":
        chosen = _for_reading(file)
        if chosen is not file:
            options.pop("opener", None)  # That of Python 3.9's pathlib opens the placeholder.
        return self.__wrapped__(chosen, *arguments, **options)

    def __reduce__(self) -> str:
        return "open"


def _redirect_open() -> None:
    if builtins.open.__module__ == "io":
        builtins.open.__module__ = "_io"  # pickle must still find the original by its name.
    builtins.open = io.open = _Open(builtins.open)
    # Python 3.10's pathlib keeps the `open` that it saw first.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor and sys.version_info[:2] == (3, 10):
        accessor.open = io.open

    get_data = machinery.SourceFileLoader.get_data  # pkgutil.get_data calls this.

    def get_chosen_data(loader: "Any", file: str) -> bytes:
        return get_data(loader, _for_reading(file))

    machinery.SourceFileLoader.get_data = get_chosen_data  # type: ignore


def run(path: str, namespace: "Table") -> None:
    """Run the chosen build's Python file in the namespace of its placeholder."""
    name = namespace.get("__name__", "")
    if _build["files"][path] is None:
        raise ModuleNotFoundError(_absent(path), name=name)
    loader = machinery.SourceFileLoader(name, _stored(path))
    if b"class " in loader.get_data(loader.path):
        # `inspect` and TorchScript look for the source of a class in its module's file.
        import linecache

        lines = linecache.getlines(loader.path)
        file = namespace.get("__file__", _full(path))
        linecache.cache[file] = (len(lines), None, lines, file)
    exec(loader.get_code(name) or "", namespace)


def import_extension(path: str, name: str) -> None:
    """Put an extension module that lies outside any package in the place of its shim."""
    from importlib.util import module_from_spec, spec_from_file_location

    if _build["files"][path] is None:
        raise ModuleNotFoundError(_absent(path), name=name)
    origin = _full(path)
    loader = machinery.ExtensionFileLoader(name, origin)
    spec = spec_from_file_location(name, origin, loader=loader)
    assert spec
    shim = sys.modules[name]
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)
    # Other threads that are waiting for this import already hold the shim.
    vars(shim).update(vars(module), __spec__=shim.__spec__)
