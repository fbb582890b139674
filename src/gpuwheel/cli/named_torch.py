"""The torch that `check --torch` names."""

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

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.cli import output
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import GpuwheelError, UsageError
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
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.torch_abi import TorchLibraries, read_torch
from gpuwheel.wheels.view import Damaged


def with_torch(checked: WheelUnderCheck, text: str, settings: Settings) -> WheelUnderCheck:
    """Add that torch's symbols to the promises, and how its requirements clash with the wheel's."""
    path = Path(text)
    if path.exists():
        libraries = _on_disk(path)
        comparing = partial(_compare_on_disk, path, checked)
    else:
        torch, named = _parse(text)
        facts = compat.torch_facts(torch)
        if facts is None:
            raise UsageError(f"there is no torch {torch} (--torch)")
        meant = named or _build_for(checked, facts)
        build = named or _with_same_symbols(meant, facts, checked.platform)
        libraries = _fetched(
            torch, build, checked.platform, _index(settings, torch, build, checked)
        )
        comparing = partial(_compare_released, torch, meant, settings, checked)
    clashes = _clashes(checked, comparing)
    return replace(
        checked, expectations=replace(checked.expectations, torch=libraries, clashes=clashes)
    )


def _parse(text: str) -> tuple[Torch, Accelerator | None]:
    version, _, local = text.partition("+")
    try:
        torch = Torch.parse(
            str(compat.torch_releases()[-1]) if version.lower() == "latest" else version
        )
        return torch, Label.of(Version(f"0+{local}")).accelerator if local else None
    except ValueError:
        raise UsageError(
            f"{text!r} is neither a path nor a torch such as 2.8 or 2.8.0+cu126 (--torch)"
        ) from None


def _index(
    settings: Settings, torch: Torch, build: Accelerator, checked: WheelUnderCheck
) -> str | None:
    values = cell_values(Cell(Python(12), torch, build, None, checked.platform, torch_build=build))
    return settings.torch_index.render(values) if settings.torch_index else None


def _build_for(checked: WheelUnderCheck, facts: compat.TorchFacts) -> Accelerator:
    """Return the label's build, or PyPI's if PyTorch never made that one."""
    label = checked.label.accelerator
    if label and label.version:
        for build in reversed(facts.builds[checked.platform]):
            if build.kind == label.kind and build.version and build.version.within(label.version):
                return build
    return Accelerator("cuda", facts.pypi_cuda)


def _with_same_symbols(
    build: Accelerator, facts: compat.TorchFacts, platform: Platform
) -> Accelerator:
    """Return PyPI's build if it exports what `build` does, so that one download serves both."""
    usual = Accelerator("cuda", facts.pypi_cuda)
    is_alike = (
        build.kind == "cuda" and build.version and build.version.major == facts.pypi_cuda.major
    )
    if is_alike and facts.cxx11_abi(build, platform) == facts.cxx11_abi(usual, platform):
        return usual
    return build


def _clashes(
    checked: WheelUnderCheck, comparing: Callable[[Uv, list[Requirement]], Comparison]
) -> Sequence[str]:
    """Its requirement of torch itself is left to another rule."""
    wanted = []
    for requirement in _applying(checked.wheel.requirements, checked):
        if canonicalize_name(requirement.name) != "torch":
            wanted.append(requirement)
    if not wanted:
        return ()
    with cancelling(LocalHost()) as host:
        try:
            found = comparing(ToolStore(tools_dir(), host).uv, wanted)
        except GpuwheelError as error:
            found = Comparison(unknown=error.message)
    if found.unknown and not found.clashes:
        output.warn(
            f"cannot tell whether {checked.wheel.name} installs beside that torch", found.unknown
        )
    return found.clashes


def _applying(requirements: Iterable[Requirement], checked: WheelUnderCheck) -> list[Requirement]:
    """Return those that need no extra. One with an address is left out, so that nothing is fetched from it."""
    found = []
    for requirement in requirements:
        if checked.applies(requirement) and not requirement.url:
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
    python, platform = checked.python, checked.platform
    url = index_url(uv, torch, build, platform, _index(settings, torch, build, checked), python)
    resolver = Resolver(uv, python, platform, [f"--index={url}"] if url else [])
    version = resolver.pins([torch_requirement(torch)], "--no-deps")["torch"]
    if (
        url
    ):  # PyTorch's index also lists old releases of other packages, and uv would look no further
        resolver = replace(
            resolver, options=[*resolver.options, "--index-strategy=unsafe-first-match"]
        )
    return compare(wanted, [Requirement(f"torch=={version}")], resolver)


def _compare_on_disk(
    path: Path, checked: WheelUnderCheck, uv: Uv, wanted: list[Requirement]
) -> Comparison:
    """No index need have this torch, so its requirements stand for it."""
    places = [str(path), str(path.resolve().parent)] if path.is_dir() else [str(path)]
    metadata = next(iter(importlib.metadata.distributions(name="torch", path=places)), None)
    if metadata is None:
        return Comparison(unknown=f"{path} has no list of torch's requirements")
    try:
        torchs = _applying(map(Requirement, metadata.requires or ()), checked)
    except InvalidRequirement as error:
        return Comparison(unknown=f"torch's requirements cannot be read: {error}")
    with tempfile.TemporaryDirectory(prefix="gpuwheel-check-") as folder:
        excluded = Path(folder, "excluded.txt")
        excluded.write_text("torch\n", encoding="utf-8")
        resolver = Resolver(uv, checked.python, checked.platform, ["--excludes", excluded])
        return compare(wanted, torchs, resolver)


@cache
def _fetched(
    torch: Torch, build: Accelerator, platform: Platform, index: str | None
) -> TorchLibraries:
    with cancelling(LocalHost()) as host:
        store = ToolStore(tools_dir(), host, lambda title: output.say(f"fetching the {title}"))
        return provide_torch_libraries(store, torch, build, platform, index)


@cache
def _on_disk(path: Path) -> TorchLibraries:
    try:
        if path.is_dir():
            found = read_torch(path) or read_torch(path.resolve().parent)
        else:
            with zipfile.ZipFile(path) as wheel:
                found = read_torch(wheel)
    except (Damaged, zipfile.BadZipFile, ValueError, KeyError) as error:
        raise UsageError(f"cannot read the torch in {path}: {error}") from None
    if found is None:
        raise UsageError(
            f"{path} holds no torch (--torch)",
            "Give torch's wheel, or the site-packages that it is in.",
        )
    return found
