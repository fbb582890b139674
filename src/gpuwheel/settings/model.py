"""The settings model. Validation, the JSON Schema and the reference page all come from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.environment import Environment
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.settings import kinds
from gpuwheel.settings.ci import CiSettings
from gpuwheel.settings.keys import Table, items, key, single
from gpuwheel.settings.places import Place
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.tasks import Task
from gpuwheel.settings.template import Template


@dataclass(frozen=True)
class Layer:
    """The settings that one table, or the command line, gives."""

    values: Mapping[str, Any] = field(default_factory=dict)
    places: Mapping[str, Place] = field(default_factory=dict)


@dataclass(frozen=True)
class Override:
    select: Selector
    layer: Layer


@dataclass(frozen=True)
class CellSettings(Table):
    """The settings that may differ from cell to cell."""

    archs: Targets | None = key(
        kinds.TARGETS,
        None,
        "GPU architectures: `9.0`, `90`, `sm_90a`, `12.0+PTX`, `compute_90` (PTX only), `gfx942`. Each cell "
        "takes those of its vendor. Default: the toolkit's common GPUs, with PTX for the newest.",
    )
    force_archs: bool = key(
        kinds.BOOLEAN,
        False,
        "Compile every file for exactly `archs`, whatever targets the project gives it.",
    )
    toolchain: Literal["provisioned", "system"] = key(
        kinds.choice("provisioned", "system"),
        "provisioned",
        "Fetch the compilers, or use those that are installed. Default: `provisioned`, or `system` with an `image`.",
    )
    image: Template | None = key(
        kinds.TEMPLATE,
        None,
        'Build in a container of this image; `""` for none. See [Containers](guides/containers.md).',
    )
    mounts: tuple[Template, ...] = key(
        kinds.list_of("`FOLDER:PATH` (templates)", kinds.TEMPLATE),
        (),
        "Folders that the container sees at `PATH`, and that outlive it. One that is missing is made.",
    )
    container_options: tuple[str, ...] = key(
        kinds.list_of("words", kinds.TEXT), (), "More arguments for the container engine's `run`."
    )
    toolkit: Release | None = key(
        kinds.TOOLKIT, None, "The CUDA release that compiles, where it is not the one in the label."
    )
    reuse: Literal["exact", "python", "torch"] = key(
        kinds.choice("exact", "python", "torch"),
        "python",
        "How far compile steps are shared. `exact`: only steps with identical input. `python` (default): also across "
        "Pythons. `torch`: also the optimiser's work across torch versions. See [Compiling once](concepts/reuse.md).",
    )
    gcc: int | None = key(
        kinds.COUNT,
        None,
        "The major version of the fetched gcc. Default: one that nvcc and torch accept.",
    )
    cuda_libraries: tuple[str, ...] = key(
        kinds.LIBRARIES,
        (),
        "NVIDIA libraries to build against, such as `cublas`, `cudnn` and `nccl>=2.28`.",
    )
    cuda_mirror: str | None = key(
        kinds.TEXT,
        None,
        "Where NVIDIA's redistributable archives are, for releases that conda-forge lacks.",
    )
    conda_packages: tuple[Template, ...] = key(
        kinds.list_of("specs (templates)", kinds.TEMPLATE),
        (),
        "More packages from conda-forge, such as `zlib` or `rust>=1.80`. Builds find their programs and libraries.",
    )
    conda_file: str | None = key(
        kinds.TEXT,
        None,
        "A conda environment file in the project, whose packages are added likewise.",
    )
    torch_cuda: Literal["exact", "nearest"] | Release = key(
        kinds.TORCH_CUDA,
        "exact",
        "Which CUDA build of torch a cell takes. `exact` (default) skips a combination that PyTorch never "
        "built; `nearest` takes the nearest build of the same major version; a version takes that build.",
    )
    torch_index: Template | None = key(
        kinds.TEMPLATE,
        None,
        "The index to fetch torch from, such as `https://example.org/whl/{torch_build}`. Default: PyPI "
        "where it has that build, else PyTorch's index.",
    )
    torch_environment: Literal["slim", "full"] = key(
        kinds.choice("slim", "full"),
        "slim",
        "`slim` (default) leaves out torch's NVIDIA libraries. Use `full` if the build itself runs GPU code.",
    )
    build_requires: tuple[Template, ...] = key(
        kinds.REQUIREMENTS,
        (),
        "Added to `build-system.requires`; replaces an entry of the same name.",
    )
    requires: tuple[Template, ...] = key(
        kinds.REQUIREMENTS,
        (),
        "Added to the wheel's requirements; replaces one of the same name, the project's or a derived one.",
    )
    config_settings: Mapping[str, tuple[Template, ...]] = key(
        kinds.CONFIG_SETTINGS, {}, "Passed to the build backend. A value may be a list."
    )
    environment: Mapping[str, Template] = key(
        kinds.VARIABLES, {}, "Variables for the build. They win over those that gpuwheel sets."
    )
    environment_pass: tuple[str, ...] = key(
        kinds.GLOBS,
        (),
        "Variables of your shell that the build may see.",
    )
    before_build: tuple[Template, ...] = key(
        kinds.COMMANDS,
        (),
        "Run in the cell's copy of the project, with its toolchain, before the build.",
    )
    after_build: tuple[Template, ...] = key(
        kinds.WHEEL_COMMANDS, (), "Run likewise on the finished `{wheel}`, before it is checked."
    )
    before_sdist: tuple[Template, ...] = key(
        kinds.COMMANDS,
        (),
        "Run likewise before the [sdist](guides/publishing.md#the-sdist) is built, in a new copy.",
    )
    local_version: Template | None = key(
        kinds.TEMPLATE,
        None,
        'The label after the `+` in the version; `""` for none. Default: `{accelerator}torch{torch}`, '
        "without the torch part for a project that has no torch or uses its stable ABI, and with "
        "`cxx11abi{cxx11_abi}` where `cxx11-abi` is set.",
    )
    keep_label_case: bool = key(
        kinds.BOOLEAN,
        False,
        "Keep the label's upper case in the file name, as in `cxx11abiTRUE`. "
        "See [File names](guides/publishing.md#file-names).",
    )
    manylinux: bool = key(
        kinds.BOOLEAN,
        True,
        "`false` tags the repaired wheel `linux_x86_64` or `linux_aarch64`, which PyPI refuses. Default: `true`.",
    )
    build_number: Template | None = key(
        kinds.TEMPLATE, None, "The wheel's build tag. It starts with a digit."
    )
    waive: tuple[str, ...] = key(
        kinds.axis("names", lambda name: [kinds.normal_key(name)]),
        (),
        "[Rules](reference/rules.md) whose findings do not count.",
    )
    runs_on: tuple[str, ...] = key(
        kinds.LABELS, (), "The CI runner that builds the cell. Default: GitHub's, by platform."
    )

    @property
    def tools(self) -> Literal["provisioned", "system"]:
        """An image is chosen for its compilers, unless `toolchain` says otherwise."""
        return (
            "system"
            if self.image and self.image.text and "toolchain" not in self.places
            else self.toolchain
        )

    def under(self, layer: Layer) -> Self:
        """These settings with `layer` laid over them. Tables merge by key; anything else is replaced."""
        values: dict[str, Any] = {
            name: {**getattr(self, name), **value} if isinstance(value, dict) else value
            for name, value in layer.values.items()
        }
        return replace(self, **values, places={**self.places, **layer.places})


@dataclass(frozen=True)
class Settings(CellSettings):
    """All settings: those of the whole matrix, and each cell's before its overrides."""

    source: str | None = key(
        kinds.TEXT,
        None,
        "The project to build, in any form of `SOURCE`, where the settings are not its own.",
    )
    subdirectory: str = key(kinds.TEXT, "", "The project's folder inside the source.")
    patches: tuple[str, ...] = key(
        kinds.list_of("paths", kinds.TEXT),
        (),
        "Patch files, applied in order at the top of a copy of the source.",
    )
    version_command: str | None = key(
        kinds.TEXT,
        None,
        "A shell command that prints the wheels' version. It runs once, in a copy of the source.",
    )
    python: tuple[Python, ...] = key(
        kinds.PYTHONS, (), "`3.12`, `3.14t` or `>=3.11`. Default: the Python that runs gpuwheel."
    )
    torch: tuple[Torch, ...] = key(
        kinds.TORCHES,
        (),
        "`2.11` (its newest patch), `2.5.1`, `>=2.9`, `latest`, `nightly` or `2.17.0.dev20261201`. "
        "`2.8.0+cu128` is that one build, whatever `cuda` says. Leave it out for a project without torch.",
    )
    cuda: tuple[Release, ...] | None = key(
        kinds.CUDAS,
        None,
        "`12.8`, or `12.8.1` for that very toolkit. With `torch`, and neither `cuda` nor `rocm`, each torch "
        "gets the CUDA of its build on PyPI. `[]` means none.",
    )
    rocm: tuple[Release, ...] = key(kinds.ROCMS, (), "`7.1`.")
    cpu: bool = key(kinds.BOOLEAN, False, "Also a `+cpu` wheel, built with no toolkit.")
    cxx11_abi: tuple[bool, ...] = key(
        kinds.BOOLEANS,
        (),
        "The C++ ABI to enforce. Default: torch's. A cell whose ABI is not its torch's is meant for a "
        "vendor's torch, and gets no torch pin.",
    )
    platforms: tuple[Platform, ...] = key(
        kinds.PLATFORMS,
        (),
        "`linux_x86_64`, `linux_aarch64`, `win_amd64`. Default: this machine's.",
    )
    abi3: bool | Python | None = key(
        kinds.ABI3,
        None,
        "The wheel works on later Pythons, so only the oldest is built; a version says from which Python on. "
        "Default: read from the settings of scikit-build-core, meson-python or `bdist_wheel`.",
    )
    stable_abi: bool = key(
        kinds.BOOLEAN,
        False,
        "The wheel uses only torch's stable ABI, so only the oldest torch is built.",
    )
    exclude: tuple[Selector, ...] = key(
        kinds.list_of("selectors", kinds.SELECTOR), (), "Skip the cells that match any of these."
    )
    only: tuple[Selector, ...] = key(
        kinds.list_of("selectors", kinds.SELECTOR), (), "Skip the cells that match none of these."
    )
    reduce: Literal["none", "cover"] = key(
        kinds.choice("none", "cover"),
        "none",
        "`cover` keeps the fewest cells in which every axis value still appears.",
    )
    expect_cells: int | None = key(
        kinds.COUNT,
        None,
        "Fail unless the matrix has this many cells. A profile or a flag that changes the matrix lifts it.",
    )
    build_wheels: bool = key(kinds.BOOLEAN, True, "`false` for a project that has only `tasks`.")
    tasks: tuple[Task, ...] = key(
        items(Task), (), "What `exec --task` runs. See [Native projects](guides/native.md)."
    )
    suites: tuple[Suite, ...] = key(
        items(Suite), (), "What `test` runs. See [Testing](guides/testing.md)."
    )
    publish: tuple[TargetSettings, ...] = key(
        items(TargetSettings),
        (),
        "Where `publish` sends wheels. See [Publishing](guides/publishing.md).",
    )
    ci: CiSettings = key(
        single(CiSettings), CiSettings(), "What `ci github` writes. See [CI](guides/ci.md)."
    )

    overrides: tuple[Override, ...] = ()
    profiles: tuple[str, ...] = ()  # the names of all, whichever was applied
    matched: Environment | None = None  # the one of --match

    def for_cell(self, cell: Cell) -> CellSettings:
        matching = tuple(
            index for index, override in enumerate(self.overrides) if override.select.matches(cell)
        )
        if matching not in self._merged:
            settings = self
            for index in matching:
                settings = settings.under(self.overrides[index].layer)
            self._merged[matching] = settings
        return self._merged[matching]

    @cached_property
    def _merged(self) -> dict[tuple[int, ...], CellSettings]:
        """By the overrides that apply: merging is slow, and thousands of cells share a few outcomes."""
        return {}
