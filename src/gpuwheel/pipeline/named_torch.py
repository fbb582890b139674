"""Finds the torch that `check --torch` names, and compares a wheel's requirements with its own."""

import importlib.metadata
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.checks.wheel_under_check import Choice, WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.core.versions import Python, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.conflicts import Comparison, Resolver, compare
from gpuwheel.toolchain.torch.index import index_url, torch_requirement
from gpuwheel.toolchain.torch.libraries import provide_torch_libraries
from gpuwheel.wheels.binary import offers_cxx11_abi
from gpuwheel.wheels.choice import build_for
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.torch_abi import TorchLibraries, read_torch, read_torch_version
from gpuwheel.wheels.view import Damaged

# Such a function compares the given requirements with those of one torch.
_Comparer = Callable[[Uv, list[Requirement]], Comparison]


def with_torch(
    checked: WheelUnderCheck, text: str, settings: Settings, emit: Emit
) -> WheelUnderCheck:
    """Return `checked` with the named torch's symbols, and with the requirements that conflict.

    `text` is a version, the path of torch's wheel, or the path of a site-packages folder. Of a
    combined wheel, only the build that its loader would choose is compared with that torch.
    """
    path = Path(text)
    if path.exists():
        libraries, build = _read_libraries(path)
        cxx11_abi = offers_cxx11_abi(libraries.exports.get("libc10.so", ()))
        checked = _with_choice(checked, libraries.version, build, cxx11_abi=cxx11_abi)
        comparer = partial(_compare_on_disk, path, checked)
    else:
        torch, named_build = _parse(text)
        facts = compat.torch_facts(torch)
        if facts is None:
            raise UsageError(f"there is no torch {torch} (--torch)")
        build = named_build or _build_for(checked, facts)
        cxx11_abi = facts.cxx11_abi(build, checked.platform)
        version = Version(
            f"{facts.release}.dev{torch.date}" if torch.nightly else str(facts.release)
        )
        checked = _with_choice(checked, version, build, cxx11_abi=cxx11_abi)
        if checked.expectations.choice and not checked.expectations.choice.build:
            return checked  # There is nothing to compare, so nothing is downloaded.
        to_download = named_build or _with_same_symbols(build, facts, checked.platform)
        index = _configured_index(settings, torch, to_download, checked.platform)
        libraries = _fetch_libraries(torch, to_download, checked.platform, index, emit)
        comparer = partial(_compare_released, torch, build, settings, checked)
    clashes = _clashes(checked, comparer, emit)
    expectations = replace(checked.expectations, torch=libraries, clashes=clashes)
    return replace(checked, expectations=expectations)


def _with_choice(
    checked: WheelUnderCheck, version: Version, accelerator: Accelerator, *, cxx11_abi: bool
) -> WheelUnderCheck:
    """Return a combined wheel with the build for this torch, and any other wheel as it is."""
    if checked.contents is None:
        return checked
    title = f"torch {version} for {accelerator.title}"
    abi: bool | None = cxx11_abi
    if checked.platform is Platform.WIN_AMD64:
        abi = None
    elif any(build.cxx11_abi != abi for build in checked.contents.builds):
        title += f" with the {'new' if abi else 'old'} C++ ABI"
    choice = Choice(title, build_for(checked.contents, version, accelerator, abi))
    return replace(checked, expectations=replace(checked.expectations, choice=choice))


def _parse(text: str) -> tuple[Torch, Accelerator | None]:
    """Return the release in a text such as 2.8.0+cu126, and its build if it names one."""
    version, _, local = text.partition("+")
    if version.lower() == "latest":
        version = str(compat.torch_releases()[-1])
    try:
        torch = Torch.parse(version)
        if not local:
            return torch, None
        return torch, Label.of(Version(f"0+{local}")).accelerator
    except ValueError:
        raise UsageError(
            f"{text!r} is neither a path nor a torch such as 2.8 or 2.8.0+cu126 (--torch)"
        ) from None


def _configured_index(
    settings: Settings, torch: Torch, build: Accelerator, platform: Platform
) -> str | None:
    """Return the address that `torch-index` gives for this build, if it is set."""
    if not settings.torch_index:
        return None
    cell = Cell(Python(12), torch, build, None, platform, torch_build=build)
    return settings.torch_index.render(cell_values(cell))


def _build_for(checked: WheelUnderCheck, facts: compat.TorchFacts) -> Accelerator:
    """Return the build that the wheel's label names, or PyPI's if PyTorch never made that one."""
    wanted = checked.label.accelerator
    if wanted and wanted.version:
        for build in reversed(facts.builds[checked.platform]):
            if build.kind == wanted.kind and build.version and build.version.within(wanted.version):
                return build
    return Accelerator("cuda", facts.pypi_cuda)


def _with_same_symbols(
    build: Accelerator, facts: compat.TorchFacts, platform: Platform
) -> Accelerator:
    """Return PyPI's build if it exports what `build` does, so that one download serves both."""
    if build.kind != "cuda" or not build.version or build.version.major != facts.pypi_cuda.major:
        return build
    on_pypi = Accelerator("cuda", facts.pypi_cuda)
    if facts.cxx11_abi(build, platform) == facts.cxx11_abi(on_pypi, platform):
        return on_pypi
    return build


def _clashes(checked: WheelUnderCheck, comparer: _Comparer, emit: Emit) -> Sequence[str]:
    """Return the conflicts between the wheel's requirements and torch's.

    The wheel's requirement on torch itself is left to another rule.
    """
    choice = checked.expectations.choice
    if choice and not choice.build:
        return ()
    extra = choice.build.extra if choice and choice.build else ""
    wanted = []
    for requirement in _applicable(checked.wheel.requirements, checked, extra):
        if canonicalize_name(requirement.name) != "torch":
            wanted.append(requirement)
    if not wanted:
        return ()
    with cancelling(LocalHost()) as host:
        try:
            comparison = comparer(ToolStore(tools_dir(), host).uv, wanted)
        except GpuwheelError as error:
            comparison = Comparison(unknown=error.message)
    if comparison.unknown and not comparison.clashes:
        text = f"cannot tell whether {checked.wheel.name} installs beside that torch"
        emit(Notice(text, warning=True, fix=comparison.unknown))
    return comparison.clashes


def _applicable(
    requirements: Iterable[Requirement], checked: WheelUnderCheck, extra: str = ""
) -> list[Requirement]:
    """Return the requirements that apply with no extra but this one, with their markers removed.

    A requirement with a URL is left out, so that nothing is fetched from there.
    """
    found = []
    for requirement in requirements:
        if checked.applies(requirement, extra) and not requirement.url:
            bare = copy(requirement)
            bare.marker = None
            found.append(bare)
    return found


def _compare_released(
    torch: Torch,
    build: Accelerator,
    settings: Settings,
    checked: WheelUnderCheck,
    uv: Uv,
    wanted: list[Requirement],
) -> Comparison:
    """Compare `wanted` with the requirements of a torch that an index has."""
    python, platform = checked.python, checked.platform
    configured = _configured_index(settings, torch, build, platform)
    url = index_url(uv, torch, build, platform, configured, python)
    resolver = Resolver(uv, python, platform, [f"--index={url}"] if url else [])
    version = resolver.pins([torch_requirement(torch)], "--no-deps")["torch"]
    if url:
        # PyTorch's index also lists old releases of other packages, and uv would look no further.
        options = [*resolver.options, "--index-strategy=unsafe-first-match"]
        resolver = replace(resolver, options=options)
    return compare(wanted, [Requirement(f"torch=={version}")], resolver)


def _compare_on_disk(
    path: Path, checked: WheelUnderCheck, uv: Uv, wanted: list[Requirement]
) -> Comparison:
    """Compare `wanted` with the requirements of the torch at `path`.

    This torch may be in no index, so its requirements are resolved and torch itself is excluded.
    """
    places = [str(path)]
    if path.is_dir():
        places.append(str(path.resolve().parent))
    distributions = list(importlib.metadata.distributions(name="torch", path=places))
    if not distributions:
        return Comparison(unknown=f"{path} has no list of torch's requirements")
    try:
        of_torch = _applicable(map(Requirement, distributions[0].requires or ()), checked)
    except InvalidRequirement as error:
        return Comparison(unknown=f"torch's requirements cannot be read: {error}")
    with tempfile.TemporaryDirectory(prefix="gpuwheel-check-") as folder:
        excluded = Path(folder, "excluded.txt")
        excluded.write_text("torch\n", encoding="utf-8")
        resolver = Resolver(uv, checked.python, checked.platform, ["--excludes", excluded])
        return compare(wanted, of_torch, resolver)


@cache
def _fetch_libraries(
    torch: Torch, build: Accelerator, platform: Platform, index: str | None, emit: Emit
) -> TorchLibraries:
    with cancelling(LocalHost()) as host:
        store = ToolStore(tools_dir(), host, lambda title: emit(Notice(f"fetching the {title}")))
        return provide_torch_libraries(store, torch, build, platform, index)


@cache
def _read_libraries(path: Path) -> tuple[TorchLibraries, Accelerator]:
    """Return the symbols of the torch at `path`, and what it was built for."""
    try:
        if path.is_dir():
            found = _read_from(path) or _read_from(path.resolve().parent)
        else:
            with zipfile.ZipFile(path) as wheel:
                found = _read_from(wheel)
    except (Damaged, zipfile.BadZipFile, ValueError, KeyError) as error:
        raise UsageError(f"cannot read the torch in {path}: {error}") from None
    if found is None:
        raise UsageError(
            f"{path} holds no torch (--torch)",
            "Give torch's wheel, or the site-packages that it is in.",
        )
    return found


def _read_from(source: Path | zipfile.ZipFile) -> tuple[TorchLibraries, Accelerator] | None:
    libraries = read_torch(source)
    if libraries is None:
        return None
    _, accelerator = read_torch_version(
        source if isinstance(source, Path) else zipfile.Path(source)
    )
    return libraries, accelerator
