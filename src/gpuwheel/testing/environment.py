"""A new virtual environment on a runner, with a wheel and only the requirements it declares."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.environment import Gpu
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, last_line, run_checked
from gpuwheel.ledger.copies import Changed, checked_copy
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.net.network import lack_of_network
from gpuwheel.settings.model import CellSettings
from gpuwheel.testing.builds import BuildUnderTest
from gpuwheel.testing.errors import NotRun
from gpuwheel.testing.link_source import LinkSource
from gpuwheel.testing.runners.base import Runner
from gpuwheel.testing.siblings import find_siblings
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.index import index_url, torch_requirement
from gpuwheel.wheels.wheel import Wheel

_PACKAGE_UNAVAILABLE = re.compile(r"not found in the provided package locations|Failed to fetch")
_OTHER_TORCH = re.compile(r"only (torch[=<>]\S+ is|the following versions of torch are) available")
# These lead to other packages or libraries.
_SEARCH_PATH_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class PackageSources:
    """Where requirements come from."""

    tools: ToolStore
    offline: bool = False
    find_links: Sequence[Path] = ()
    link_from: str | None = None

    @property
    def has_local_packages(self) -> bool:
        """Whether a requirement may come from this machine, and not from an index."""
        return bool(self.offline or self.find_links or self.link_from)


@dataclass
class SuiteEnvironment:
    """The virtual environment of one suite run. Call `create`, and then install into it."""

    runner: Runner
    package_sources: PackageSources
    recorded_wheel: RecordedWheel
    cell: Cell
    settings: CellSettings
    folder: PurePath
    find_links: Sequence[str]  # These are the --find-links folders as the runner sees them.
    passed_env: Mapping[str, str]  # These are the variables that `environment-pass` lets through.

    # `create` fills in the rest.
    env: dict[str, str] = field(default_factory=dict)
    gpus: Sequence[Gpu] = ()
    driver: str | None = None  # None means no driver, and "" means an unknown version.
    link_source: LinkSource | None = None
    _linked: set[str] = field(default_factory=set)
    _siblings: dict[str, PurePath] = field(default_factory=dict)  # These are on the runner.
    _extras: list[str] = field(default_factory=list)  # These require combined wheels' extras.

    @property
    def python(self) -> str:
        return self.runner.system.python_of(self._venv)

    @property
    def wheel(self) -> PurePath:
        """The runner's copy of the wheel."""
        return self.folder / str(self.recorded_wheel.wheel.name)

    @cached_property
    def tested_wheel(self) -> Wheel:
        """The files that are tested. Of a combined wheel, they are those of the cell's build."""
        return self.recorded_wheel.wheel_for(self.cell)

    @cached_property
    def _build(self) -> BuildUnderTest | None:
        contents, build = self.recorded_wheel.contents, self.recorded_wheel.build_of(self.cell)
        if contents and build:
            return BuildUnderTest(self.runner, contents, build)
        return None

    @property
    def _requirements(self) -> list[Requirement]:
        return self.recorded_wheel.requirements_for(self.cell)

    @property
    def _venv(self) -> PurePath:
        return self.folder / "venv"

    def create(self) -> None:
        """Create the empty environment, and find the runner's variables, GPUs and driver."""
        machine = self.runner.machine
        if machine != self.cell.platform.machine:
            raise NotRun(f"the runner is {machine}, and the wheel is for {self.cell.platform}")
        self.link_source = self._find_link_source()
        if compat.is_for_vendor_torch(self.cell) and not self.link_source:
            raise NotRun(
                "the wheel is for a vendor's torch", "Name a Python that has it with --link-from."
            )
        self._create_venv()
        self.env = self._variables()
        devices = self.runner.ask(self.python, "devices", {}, script="probe.py")
        self.gpus = [Gpu.from_json(gpu) for gpu in devices["gpus"]]
        if devices["driver"]:
            self.driver = devices["driver"]["version"]

    def _find_link_source(self) -> LinkSource | None:
        """Return the Python of --link-from, or offline the runner's own if it fits the cell."""
        if self.package_sources.link_from:
            try:
                source = LinkSource.of(self.runner, self.package_sources.link_from)
            except GpuwheelError as error:
                raise NotRun(error.message, error.fix) from None
            self._require_match(source)
            return source
        if self.package_sources.offline:
            with suppress(GpuwheelError):
                source = LinkSource.of(self.runner, self.runner.system.default_python)
                self._require_match(source)
                return source
        return None

    def _require_match(self, source: LinkSource) -> None:
        source.require_match(self.cell)
        if self._build and "torch" in source.packages:
            self._build.require_its_torch(source.executable)

    def _create_venv(self) -> None:
        try:
            if self.link_source:
                python = self.link_source.executable
            else:
                python = self.runner.find_python(self.cell, self.package_sources.tools)
            self._uv(["venv", "--python", python, str(self._venv)], "making an environment")
        except CommandError as error:
            cause = last_line(error.output)
            raise NotRun(f"there is no Python {self.cell.python}: {cause}") from None

    def _variables(self) -> dict[str, str]:
        """Return the variables of a test: few of the runner's, with the environment activated."""
        system = self.runner.system
        request = {
            "is_image": self.runner.has_image,
            "allowed": [*compat.read_data("switches")["allowed"], *system.needed_variables],
            "scratch": str(self.folder),
        }
        filtered = self.runner.ask(self.python, "filter_environment", request)["env"]
        env = {name: value for name, value in filtered.items() if value}
        env.update(self.passed_env)
        scripts = str(self._venv / system.scripts)
        env["PATH"] = system.path_separator.join([scripts, filtered["PATH"]])
        env["VIRTUAL_ENV"] = str(self._venv)
        env["PYTHONNOUSERSITE"] = "1"
        return env

    def install_wheel(self) -> None:
        """Install exactly the bytes whose sha256 the test record will name."""
        self._put_wheel(self.recorded_wheel, self.cell)
        self._offer(self._requirements)
        # uv would link equal files to one, and the loader would then take two libraries for one.
        as_pip_does = ["--no-deps", "--link-mode=copy", self.wheel.as_uri()]
        self._uv(["pip", "install", "--python", self.python, *as_pip_does], "installing the wheel")
        self._install([], "installing the wheel")

    def install(self, requirements: Sequence[str]) -> None:
        """Install the suite's requirements beside the wheel."""
        if requirements:
            self._offer([Requirement(text) for text in requirements])
            self._install(requirements, "installing the suite's requirements")

    def add_libraries(self, files: Mapping[str, Path]) -> None:
        """Copy local libraries to the runner, where every later command finds them."""
        stubs = self.folder / "stubs"
        self.runner.put(files, stubs)
        searched = [str(stubs)]
        for folder in self.env.get("LD_LIBRARY_PATH", "").split(":"):
            if folder and folder not in searched:
                searched.append(folder)
        self.env["LD_LIBRARY_PATH"] = ":".join(searched)

    def _put_wheel(self, recorded: RecordedWheel, cell: Cell) -> PurePath:
        """Copy a wheel to the runner for one of its cells, and return its path there."""
        name = str(recorded.wheel.name)
        try:
            with checked_copy(recorded.path, name, recorded.sha256) as copy:
                self.runner.put({name: copy}, self.folder)
        except Changed as error:
            raise NotRun(error.message, error.fix) from None
        path = self.folder / name
        build = recorded.build_of(cell)
        if build and build.extra:
            distribution = recorded.wheel.name.distribution
            self._extras.append(f"{distribution}[{build.extra}] @ {path.as_uri()}")
        return path

    def _offer(self, requirements: Sequence[Requirement]) -> None:
        """Meet requirements with the wheels beside this one, and then with the link source."""
        own = self.recorded_wheel
        settled = {canonicalize_name(own.wheel.name.distribution), "torch", *self._siblings}
        settled.update(map(canonicalize_name, self._linked))
        wanted = list(requirements)
        siblings = find_siblings(
            requirements, own.path.parent, self.cell, settled, is_for_combined=bool(own.contents)
        )
        for name, sibling in siblings.items():
            self._siblings[name] = self._put_wheel(sibling.recorded_wheel, sibling.cell)
            wanted += sibling.requirements
        self._link([each for each in wanted if canonicalize_name(each.name) not in self._siblings])

    def _link(self, requirements: Sequence[Requirement]) -> None:
        """Link those of the requirements into the environment that the link source has."""
        if not self.link_source:
            return
        wheel = self.recorded_wheel.wheel
        own_name = canonicalize_name(wheel.name.distribution)
        names = self.link_source.packages_for(requirements, without=own_name) - self._linked
        if not names:
            return
        request = {"python": self.python, "names": sorted(names), "shared": sorted(wheel.top_level)}
        python = self.link_source.executable
        self.runner.ask(python, "link", request, what="linking the requirements")
        self._linked |= names

    def _install(self, requirements: Sequence[str], what: str) -> None:
        """Install the wheel together with `requirements`, so that none of them can replace it."""
        limits = [f"{name} @ {path.as_uri()}" for name, path in self._siblings.items()]
        if self.cell.torch:
            limits.append(torch_requirement(self.cell.torch))
        files = {
            "wanted.txt": "\n".join([self.wheel.as_uri(), *self._extras, *requirements]),
            "limits.txt": "\n".join(limits),
            # uv must never remove these packages through their links.
            "linked.txt": "\n".join(self._linked),
        }
        self.runner.put(files, self.folder)
        flags = ["-r", "wanted.txt", "-c", "limits.txt", "--excludes", "linked.txt"]
        flags += [f"--find-links={folder}" for folder in self.find_links]
        flags += self._index_flags(requirements)
        try:
            self._uv(["pip", "install", "--python", self.python, *flags], what)
        except CommandError as error:
            text = " ".join(error.output.split())
            has_other_torch = self.package_sources.offline and _OTHER_TORCH.search(text)
            if has_other_torch or _PACKAGE_UNAVAILABLE.search(text) or lack_of_network(text, what):
                raise NotRun(
                    f"its requirements cannot be had: {text[:400]}",
                    "Without a network, pass --offline, "
                    "with --link-from PYTHON or --find-links FOLDER.",
                ) from None
            raise
        if self._build:  # This follows each install, since a requirement can replace torch.
            has_any_torch = self.package_sources.has_local_packages
            self._build.require_chosen(self.python, self.env, has_any_torch=has_any_torch)

    def _index_flags(self, requirements: Sequence[str]) -> list[str]:
        """Return flags that take torch only from its index, and others from there if one fits.

        PyTorch's index also lists old releases of requests, tqdm and others. By default, uv would
        look no further for those.
        """
        index = self._torch_index()
        if not index:
            return []
        folder = self.folder / "torch-source"
        wanted = [*self._requirements, *map(Requirement, requirements)]
        self.runner.put({"pyproject.toml": _torch_project(index, wanted)}, folder)
        strategy = "--index-strategy=unsafe-first-match"
        return [f"--index={index}", strategy, "-r", f"{folder.name}/pyproject.toml"]

    def _torch_index(self) -> str | None:
        """Return the URL of the index that has the cell's torch, if one is needed."""
        cell = self.cell
        if not cell.torch or not cell.torch_build:
            return None
        if self.package_sources.offline or "torch" in self._linked:
            return None
        configured = None
        if self.settings.torch_index:
            configured = self.settings.torch_index.render(self.recorded_wheel.values(cell))
        uv = self.package_sources.tools.uv
        try:
            return index_url(
                uv, cell.torch, cell.torch_build, cell.platform, configured, cell.python
            )
        except GpuwheelError as error:
            raise NotRun(error.message, error.fix) from None

    def _uv(self, arguments: Sequence[str], what: str) -> None:
        """Run uv on the runner. It gets all of the runner's variables until `env` is filled in."""
        flags = ["--quiet", "--color=never"]
        if self.package_sources.offline:
            flags.append("--offline")
        flags += self.runner.uv_flags(self.package_sources.tools)
        env = dict(self.env)
        if self.cell.torch:
            env.pop("UV_TORCH_BACKEND", None)  # It would replace the torch that the wheel is for.
        command = Command([self.runner.uv, *flags, *arguments], self.folder, env or None)
        run_checked(self.runner.host, command, what)


def _torch_project(index: str, requirements: Sequence[Requirement]) -> str:
    """Return a pyproject.toml, since only there can uv tie one package to an index."""
    torches = []
    for requirement in requirements:
        if canonicalize_name(requirement.name) == "torch" and not requirement.url:
            torches.append(str(requirement))
    return f"""
        [project]
        name = "gpuwheel-torch-source"
        version = "0"
        dependencies = {json.dumps(torches)}

        [tool.uv]
        workspace = {{}}
        sources.torch.index = "gpuwheel-torch"
        index = [{{ name = "gpuwheel-torch", url = {json.dumps(index, ensure_ascii=False)} }}]
    """


def passed_variables(globs: Sequence[str]) -> dict[str, str]:
    """Return the variables that `environment-pass` names. No wildcard matches a search path."""
    passed = {}
    for name, value in os.environ.items():
        if name in _SEARCH_PATH_VARIABLES and name not in globs:
            continue
        if any(fnmatchcase(name, glob) for glob in globs):
            passed[name] = value
    return passed
