"""A new environment on a runner, with a wheel and only what that declares."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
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
from gpuwheel.net.uv import python_request
from gpuwheel.settings.model import CellSettings
from gpuwheel.testing.link_source import LinkSource
from gpuwheel.testing.runner import NotRun, Runner
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.index import index_url, torch_requirement

_NOT_THERE = re.compile(r"not found in the provided package locations|Failed to fetch")


@dataclass(frozen=True)
class PackageSources:
    """Where requirements come from."""

    tools: ToolStore
    offline: bool = False
    find_links: Sequence[Path] = ()
    link_from: str | None = None


@dataclass
class SuiteEnvironment:
    runner: Runner
    package_sources: PackageSources
    recorded_wheel: RecordedWheel
    cell: Cell
    settings: CellSettings
    folder: PurePath
    chosen: Mapping[str, str]  # the suite's own variables
    env: dict[str, str] = field(default_factory=dict)
    gpus: Sequence[Gpu] = ()
    driver: str | None = None  # None: there is none; empty: its version is unknown
    link_source: LinkSource | None = None
    _linked: set[str] = field(default_factory=set)

    @property
    def python(self) -> str:
        return self.runner.system.python_of(self.folder / "venv")

    @property
    def wheel(self) -> PurePath:
        return self.folder / str(self.recorded_wheel.wheel.name)

    def create(self) -> None:
        """Make it, still empty, and look at the machine."""
        runner, venv = self.runner, self.folder / "venv"
        if runner.machine != self.cell.platform.machine:
            raise NotRun(
                f"the runner is {runner.machine}, and the wheel is for {self.cell.platform}"
            )
        self._choose_link_source()
        if compat.is_for_vendor_torch(self.cell) and not self.link_source:
            raise NotRun(
                "the wheel is for a vendor's torch", "Name a Python that has it with --link-from."
            )
        try:
            self._uv(["venv", "--python", self._interpreter(), str(venv)], "making an environment")
        except CommandError as error:
            raise NotRun(
                f"there is no Python {self.cell.python}: {last_line(error.output)}"
            ) from None
        is_image = runner.kind in ("container", "modal")
        allowed = [*compat.read_data("switches")["allowed"], *runner.system.needed_variables]
        found = runner.ask(
            self.python,
            "survey",
            {"is_image": is_image, "allowed": allowed, "scratch": str(self.folder)},
        )
        devices = runner.ask(self.python, "devices", {}, script="probe.py")
        self.gpus = list(map(Gpu.from_json, devices["gpus"]))
        self.driver = devices["driver"] and devices["driver"]["version"]
        self.env = {name: value for name, value in found["env"].items() if value} | dict(
            self.chosen
        )
        path = runner.system.path_separator.join(
            [str(venv / runner.system.scripts), found["env"]["PATH"]]
        )
        self.env |= {"PATH": path, "VIRTUAL_ENV": str(venv), "PYTHONNOUSERSITE": "1"}

    def _choose_link_source(self) -> None:
        if self.package_sources.link_from:
            try:
                self.link_source = LinkSource.of(self.runner, self.package_sources.link_from)
            except GpuwheelError as error:
                raise NotRun(error.message, error.fix) from None
            self.link_source.require_fit(self.cell)
        elif self.package_sources.offline:
            with suppress(GpuwheelError):
                (
                    link_source := LinkSource.of(self.runner, self.runner.system.default_python)
                ).require_fit(self.cell)
                self.link_source = link_source

    def _interpreter(self) -> str:
        python = self.cell.python
        request = python_request(python)
        if self.link_source or self.runner.kind != "local":
            return self.link_source.executable if self.link_source else request
        try:
            return self.package_sources.tools.uv.run(
                ["python", "find", "--system", request], "finding Python"
            ).strip()
        except CommandError:
            return str(
                Provisioned(self.package_sources.tools, self.cell.platform)
                .python(python)
                .executable
            )

    def install_wheel(self) -> None:
        """Install the very bytes whose sha256 the record will name."""
        try:
            with checked_copy(
                self.recorded_wheel.path, self.wheel.name, self.recorded_wheel.sha256
            ) as copy:
                self.runner.put({self.wheel.name: copy}, self.folder)
        except Changed as error:
            raise NotRun(error.message, error.fix) from None
        self._install([], self.recorded_wheel.wheel.requirements, "installing the wheel")

    def add_libraries(self, files: Mapping[str, Path]) -> None:
        """Copy local libraries to the runner, for every later command to find."""
        folder = self.folder / "stubs"
        self.runner.put(files, folder)
        searched = [str(folder), *self.env.get("LD_LIBRARY_PATH", "").split(":")]
        self.env["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, searched)))

    def install(self, requirements: Sequence[str]) -> None:
        if requirements:
            self._install(
                requirements,
                list(map(Requirement, requirements)),
                "installing the suite's requirements",
            )

    def _install(
        self, words: Sequence[str], requirements: Sequence[Requirement], what: str
    ) -> None:
        self._link(requirements)
        torch = self.cell.torch
        files = {
            # The wheel is named each time, so that no requirement replaces it.
            "wanted.txt": "\n".join([self.wheel.as_uri(), *words]),
            "limits.txt": torch_requirement(torch) if torch else "",
            "linked.txt": "\n".join(
                self._linked
            ),  # uv must never remove these, through their links
        }
        self.runner.put(files, self.folder)
        flags = [
            "-r",
            "wanted.txt",
            "-c",
            "limits.txt",
            "--excludes",
            "linked.txt",
            *self._find_links(),
        ]
        flags += self._index_flags(requirements)
        try:
            self._uv(["pip", "install", "--python", self.python, *flags], what)
        except CommandError as error:
            text = " ".join(error.output.split())
            if _NOT_THERE.search(text) or lack_of_network(text, what):
                fix = "Without a network, pass --offline, with --link-from PYTHON or --find-links FOLDER."
                raise NotRun(f"its requirements cannot be had: {text[:400]}", fix) from None
            raise

    def _link(self, requirements: Sequence[Requirement]) -> None:
        own = canonicalize_name(self.recorded_wheel.wheel.name.distribution)
        if self.link_source and (
            names := self.link_source.closure(requirements, own) - self._linked
        ):
            shared = sorted(self.recorded_wheel.wheel.top_level)
            request = {"python": self.python, "names": sorted(names), "shared": shared}
            self.runner.ask(
                self.link_source.executable, "link", request, what="linking the requirements"
            )
            self._linked |= names

    def _find_links(self) -> list[str]:
        runner = self.runner
        folders = [f"{runner.folder}/links{n}" for n in range(len(self.package_sources.find_links))]
        local = [str(folder.absolute()) for folder in self.package_sources.find_links]
        return [
            f"--find-links={folder}" for folder in (local if runner.kind == "local" else folders)
        ]

    def _index_flags(self, requirements: Sequence[Requirement]) -> list[str]:
        """Take torch from its index alone, and any other package from there if it has a fit.

        PyTorch's index also lists old releases of requests, tqdm and others. By default, uv would
        look no further for those.
        """
        index = self._torch_index()
        if not index:
            return []
        folder = self.folder / "torch-source"
        project = _torch_project(index, [*self.recorded_wheel.wheel.requirements, *requirements])
        self.runner.put({"pyproject.toml": project}, folder)
        strategy = "--index-strategy=unsafe-first-match"
        return [f"--index={index}", strategy, "-r", f"{folder.name}/pyproject.toml"]

    def _torch_index(self) -> str | None:
        cell = self.cell
        if (
            self.package_sources.offline
            or not (cell.torch and cell.torch_build)
            or "torch" in self._linked
        ):
            return None
        index = (
            self.settings.torch_index.render(self.recorded_wheel.values(cell))
            if self.settings.torch_index
            else None
        )
        try:
            return index_url(
                self.package_sources.tools.uv,
                cell.torch,
                cell.torch_build,
                cell.platform,
                index,
                cell.python,
            )
        except GpuwheelError as error:
            raise NotRun(error.message, error.fix) from None

    def _uv(self, arguments: Sequence[str], what: str) -> None:
        """With the runner's own variables, until the survey has sifted them."""
        flags = ["--quiet", "--color=never", *["--offline"] * self.package_sources.offline]
        if self.runner.kind == "local":
            flags.append(f"--cache-dir={self.package_sources.tools.uv.cache_for_new_wheels}")
        env = dict(self.env)
        if self.cell.torch:
            env.pop("UV_TORCH_BACKEND", None)  # it would replace the torch that the wheel is for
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
    """Those that lead to other packages or libraries pass only by their own name, never by a glob."""
    matched = {name for name in os.environ if any(fnmatchcase(name, glob) for glob in globs)}
    return {
        name: os.environ[name]
        for name in matched - ({"PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"} - set(globs))
    }
