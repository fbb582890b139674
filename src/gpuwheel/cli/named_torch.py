"""The torch that `check --torch` names."""

import zipfile
from functools import cache
from pathlib import Path

from packaging.version import Version

from gpuwheel.checks.subject import Subject
from gpuwheel.cli import output
from gpuwheel.cli.folders import tools_dir
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.host import cancelling
from gpuwheel.core.versions import Python, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch_libraries import provide_torch_libraries
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.torch_abi import TorchLibraries, read_torch
from gpuwheel.wheels.view import Damaged


def named_torch(text: str, subject: Subject, settings: Settings) -> TorchLibraries:
    if (path := Path(text)).exists():
        return _on_disk(path)
    version, _, local = text.partition("+")
    try:
        torch = Torch.parse(str(compat.torch_releases()[-1]) if version.lower() == "latest" else version)
        named = Label.of(Version(f"0+{local}")).accelerator if local else None
    except ValueError:
        raise UsageError(f"{text!r} is neither a path nor a torch such as 2.8 or 2.8.0+cu126 (--torch)") from None
    if (facts := compat.torch_facts(torch)) is None:
        raise UsageError(f"there is no torch {torch} (--torch)")
    build = named or _build_for(subject, facts)
    values = cell_values(Cell(Python(12), torch, build, None, subject.platform, torch_build=build))
    return _fetched(torch, build, subject.platform, settings.torch_index and settings.torch_index.render(values))


def _build_for(subject: Subject, facts: compat.TorchFacts) -> Accelerator:
    """The label's build, unless PyPI's has the same symbols or PyTorch never made that one."""
    usual, label, platform = Accelerator("cuda", facts.pypi_cuda), subject.label.accelerator, subject.platform
    if not label or not label.version or label.kind == "cpu":
        return usual
    made = [b for b in facts.builds[platform] if b.kind == label.kind and b.version and b.version.within(label.version)]
    is_alike = label.kind == "cuda" and label.version.major == facts.pypi_cuda.major
    if not made or (is_alike and facts.cxx11_abi(made[-1], platform) == facts.cxx11_abi(usual, platform)):
        return usual
    return made[-1]


@cache
def _fetched(torch: Torch, build: Accelerator, platform: Platform, index: str | None) -> TorchLibraries:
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
        raise UsageError(f"{path} holds no torch (--torch)", "Give torch's wheel, or the site-packages that it is in.")
    return found
