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
from gpuwheel.settings.file import SettingsFile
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
    """One [[overrides]] table, whose settings apply to the cells that `select` matches."""

    select: Selector
    layer: Layer


@dataclass(frozen=True)
class PackageTable:
    """One item of [[packages]]: a package of a fleet, and the settings that are its own."""

    source: str
    name: str  # It is empty unless the table has one.
    layer: Layer
    overrides: tuple[Override, ...]
    place: Place


@dataclass(frozen=True)
class CellSettings(Table):
    """The settings that may differ from cell to cell."""

    archs: Targets | None = key(
        kinds.TARGETS,
        None,
        "The GPU architectures to compile for: `9.0`, `90`, `sm_90a`, `12.0+PTX`, `compute_90` "
        "(PTX only), `gfx942`. A CUDA cell takes the NVIDIA ones, and a ROCm cell the AMD ones. "
        "Default: the toolkit's common GPUs, with PTX for the newest.",
    )
    force_archs: bool = key(
        kinds.BOOLEAN,
        False,
        "Compile every file for exactly `archs`, even if the project passes architectures of its "
        "own. Default: `false`.",
    )
    toolchain: Literal["provisioned", "system"] = key(
        kinds.choice("provisioned", "system"),
        "provisioned",
        "`provisioned` downloads the compilers, and `system` uses the installed ones. Default: "
        "`provisioned`, or `system` if there is an `image`.",
    )
    image: Template | None = key(
        kinds.TEMPLATE,
        None,
        'Build in a container of this image. `""` means no container. See '
        "[Containers](guides/containers.md).",
    )
    mounts: tuple[Template, ...] = key(
        kinds.list_of("`FOLDER:PATH` (templates)", kinds.TEMPLATE),
        (),
        "Folders of this machine to mount in the container at `PATH`. Their contents are kept "
        "after the build. A missing folder is created.",
    )
    container_options: tuple[str, ...] = key(
        kinds.list_of("words", kinds.TEXT), (), "Extra arguments for `docker run` or `podman run`."
    )
    toolkit: Release | None = key(
        kinds.TOOLKIT,
        None,
        "The CUDA release to compile with, if it differs from the cell's `cuda`, which the "
        "wheel's name shows.",
    )
    reuse: Literal["exact", "python", "torch"] = key(
        kinds.choice("exact", "python", "torch"),
        "python",
        "Which cells may share compiled code. `exact` shares only steps with identical input. "
        "`python` (default) also shares across Python versions. `torch` also shares the "
        "optimiser's work across torch versions. See [Compiling once](concepts/reuse.md).",
    )
    trim_headers: bool = key(
        kinds.BOOLEAN,
        True,
        "Compile each file with only those declarations of torch that it can reach. Default: "
        '`true`. `reuse = "exact"` also turns this off. See [Trimming](concepts/trimming.md).',
    )
    gcc: int | None = key(
        kinds.COUNT,
        None,
        "The major version of gcc to download. Default: one that both nvcc and torch accept.",
    )
    cuda_libraries: tuple[str, ...] = key(
        kinds.LIBRARIES,
        (),
        "The NVIDIA libraries to build against, such as `cublas`, `cudnn` and `nccl>=2.28`. "
        "Default: [those that the project needs](guides/failures.md).",
    )
    cuda_mirror: str | None = key(
        kinds.TEXT,
        None,
        "Where to download NVIDIA's redistributable archives, for CUDA releases that conda-forge "
        "lacks.",
    )
    conda_packages: tuple[Template, ...] = key(
        kinds.list_of("specs (templates)", kinds.TEMPLATE),
        (),
        "Extra packages from conda-forge, such as `zlib` or `rust>=1.80`. The build finds their "
        "programs and libraries.",
    )
    conda_file: str | None = key(
        kinds.TEXT,
        None,
        "A conda environment file in the project. Its packages are added like `conda-packages`.",
    )
    torch_cuda: Literal["exact", "nearest"] | Release = key(
        kinds.TORCH_CUDA,
        "exact",
        "Which CUDA build of torch to build against. `exact` (default) takes the one for the "
        "cell's CUDA, and skips the cell if PyTorch never built it. `nearest` takes the nearest "
        "build with the same major version. A version takes that build.",
    )
    torch_index: Template | None = key(
        kinds.TEMPLATE,
        None,
        "The package index to download torch from, such as "
        "`https://example.org/whl/{torch_build}`. Default: PyPI if it has that build, and "
        "otherwise PyTorch's index.",
    )
    torch_environment: Literal["slim", "full"] = key(
        kinds.choice("slim", "full"),
        "slim",
        "`slim` (default) installs torch for the build without its NVIDIA libraries. Use `full` "
        "if the build itself runs GPU code.",
    )
    build_requires: tuple[Template, ...] = key(
        kinds.REQUIREMENTS,
        (),
        "Requirements to add to `build-system.requires`. Each replaces an entry of the same name.",
    )
    requires: tuple[Template, ...] = key(
        kinds.REQUIREMENTS,
        (),
        "Requirements to add to the wheel's metadata. Each replaces one of the same name, "
        "whether the project or gpuwheel added it.",
    )
    config_settings: Mapping[str, tuple[Template, ...]] = key(
        kinds.CONFIG_SETTINGS,
        {},
        "Settings to pass to the build backend, like pip's `--config-settings`. A value may be a "
        "list.",
    )
    environment: Mapping[str, Template] = key(
        kinds.VARIABLES,
        {},
        "Environment variables for the build. They win over those that gpuwheel sets.",
    )
    environment_pass: tuple[str, ...] = key(
        kinds.GLOBS, (), "Environment variables to pass from your shell to the build."
    )
    before_build: tuple[Template, ...] = key(
        kinds.COMMANDS,
        (),
        "Commands to run before the build, in the cell's copy of the project and with its "
        "toolchain.",
    )
    after_build: tuple[Template, ...] = key(
        kinds.WHEEL_COMMANDS,
        (),
        "Commands to run on the finished `{wheel}` before it is checked. They run like "
        "`before-build`.",
    )
    before_sdist: tuple[Template, ...] = key(
        kinds.COMMANDS,
        (),
        "Commands to run before the [sdist](guides/publishing.md#the-sdist) is built. They run "
        "like `before-build`, in a new copy of the project.",
    )
    local_version: Template | None = key(
        kinds.TEMPLATE,
        None,
        'The label after the `+` in the wheel\'s version. `""` means none. Default: '
        "`{accelerator}torch{torch}`. The torch part is left out if the project has no torch or "
        "uses its stable ABI, and `cxx11abi{cxx11_abi}` is added if `cxx11-abi` is set.",
    )
    keep_label_case: bool = key(
        kinds.BOOLEAN,
        False,
        "Keep the label's upper-case letters in the file name, as in `cxx11abiTRUE`. Default: "
        "`false`. See [File names](guides/publishing.md#file-names).",
    )
    manylinux: bool = key(
        kinds.BOOLEAN,
        True,
        "`false` tags the repaired wheel `linux_x86_64` or `linux_aarch64` in place of "
        "manylinux. PyPI refuses such a wheel. Default: `true`.",
    )
    build_number: Template | None = key(
        kinds.TEMPLATE, None, "The wheel's build tag. It must start with a digit."
    )
    waive: tuple[str, ...] = key(
        kinds.axis("names", lambda name: [kinds.normal_key(name)]),
        (),
        "The [rules](reference/rules.md) whose findings do not fail a check.",
    )
    runs_on: tuple[str, ...] = key(
        kinds.LABELS,
        (),
        "The CI runner that builds the cell. Default: GitHub's hosted runner for the platform.",
    )

    @property
    def tools(self) -> Literal["provisioned", "system"]:
        """The toolchain in effect. With an `image`, the default is the image's own compilers."""
        if self.image and self.image.text and "toolchain" not in self.places:
            return "system"
        return self.toolchain

    def under(self, layer: Layer) -> Self:
        """Return these settings changed by `layer`. Tables merge, and other values are replaced."""
        values = dict(layer.values)
        for name, value in layer.values.items():
            if isinstance(value, dict):
                values[name] = {**getattr(self, name), **value}
        return replace(self, **values, places={**self.places, **layer.places})


@dataclass(frozen=True)
class Settings(CellSettings):
    """All settings: those of the whole matrix, and the cells' before any override."""

    source: str | None = key(
        kinds.TEXT,
        None,
        "The project to build, if the settings file is not part of it. It takes the same forms "
        "as the `SOURCE` argument.",
    )
    subdirectory: str = key(
        kinds.TEXT, "", "The project's folder inside the source, if it is not at the top."
    )
    patches: tuple[str, ...] = key(
        kinds.list_of("paths", kinds.TEXT),
        (),
        "Patch files to apply, in order, at the top of a copy of the source.",
    )
    recipes: bool = key(
        kinds.BOOLEAN,
        True,
        "Apply gpuwheel's [recipe](guides/recipes.md) for the project, if it has one. Default: "
        "`true`.",
    )
    version_command: str | None = key(
        kinds.TEXT,
        None,
        "A shell command that prints the wheels' version. It runs once, in a copy of the source.",
    )
    python: tuple[Python, ...] = key(
        kinds.PYTHONS,
        (),
        "The Python versions to build for: `3.12`, `3.14t` or `>=3.11`. Default: the Python that "
        "runs gpuwheel.",
    )
    torch: tuple[Torch, ...] = key(
        kinds.TORCHES,
        (),
        "The torch versions to build for: `2.11` (its newest patch), `2.5.1`, `>=2.9`, `latest`, "
        "`nightly` or `2.17.0.dev20261201`. `2.8.0+cu128` means that one build, whatever `cuda` "
        "says. Leave it out for a project without torch.",
    )
    cuda: tuple[Release, ...] | None = key(
        kinds.CUDAS,
        None,
        "The CUDA versions to build for: `12.8`, or `12.8.1` for exactly that toolkit. `[]` "
        "means none. If you set `torch` but neither `cuda` nor `rocm`, each torch gets the CUDA "
        "version of its build on PyPI.",
    )
    rocm: tuple[Release, ...] = key(
        kinds.ROCMS, (), "The ROCm versions to build for, such as `7.1`."
    )
    cpu: bool = key(
        kinds.BOOLEAN, False, "Also build a `+cpu` wheel, with no GPU toolkit. Default: `false`."
    )
    cxx11_abi: tuple[bool, ...] = key(
        kinds.BOOLEANS,
        (),
        "Whether to compile with the C++11 ABI. Default: as torch does. A cell with another ABI "
        "than its torch is meant for a vendor's build of torch, so its wheel does not pin torch.",
    )
    platforms: tuple[Platform, ...] = key(
        kinds.PLATFORMS,
        (),
        "The platforms to build for: `linux_x86_64`, `linux_aarch64`, `win_amd64`. Default: this "
        "machine's.",
    )
    abi3: bool | Python | None = key(
        kinds.ABI3,
        None,
        "Whether the wheel also works on later Pythons, so that only the oldest is built. A "
        "version names the first Python that this holds for. Default: read from the project, "
        "including a tag that setup.py fixes.",
    )
    stable_abi: bool = key(
        kinds.BOOLEAN,
        False,
        "Whether the wheel uses only torch's stable ABI, so that only the oldest torch is built. "
        "Default: true where the sources include only torch's stable headers.",
    )
    exclude: tuple[Selector, ...] = key(
        kinds.list_of("selectors", kinds.SELECTOR),
        (),
        "Skip the cells that match any of these selectors.",
    )
    only: tuple[Selector, ...] = key(
        kinds.list_of("selectors", kinds.SELECTOR),
        (),
        "Keep only the cells that match at least one of these selectors.",
    )
    reduce: Literal["none", "cover"] = key(
        kinds.choice("none", "cover"),
        "none",
        "`cover` keeps the fewest cells in which every value of every axis still appears. "
        "Default: `none`.",
    )
    expect_cells: int | None = key(
        kinds.COUNT,
        None,
        "Fail unless the matrix has this many cells. It is ignored if a profile or a flag "
        "changes the matrix.",
    )
    combine: bool = key(
        kinds.BOOLEAN,
        False,
        "Also write one [combined wheel](guides/combining.md) for each Python and platform, which "
        "holds every torch and CUDA build and chooses at import. Default: `false`.",
    )
    build_wheels: bool = key(
        kinds.BOOLEAN,
        True,
        "Set it to `false` for a project that has only `tasks` and no wheel. Default: `true`.",
    )
    tasks: tuple[Task, ...] = key(
        items(Task),
        (),
        "The commands that `gpuwheel exec --task` runs. See [Native projects](guides/native.md).",
    )
    suites: tuple[Suite, ...] = key(
        items(Suite),
        (),
        "The test suites that `gpuwheel test` runs. See [Testing](guides/testing.md).",
    )
    publish: tuple[TargetSettings, ...] = key(
        items(TargetSettings),
        (),
        "Where `gpuwheel publish` uploads wheels. See [Publishing](guides/publishing.md).",
    )
    ci: CiSettings = key(
        single(CiSettings),
        CiSettings(),
        "The settings of the workflow that `gpuwheel ci github` writes. See [CI](guides/ci.md).",
    )

    overrides: tuple[Override, ...] = ()
    packages: tuple[PackageTable, ...] = ()
    profiles: tuple[str, ...] = ()  # These are the names of all profiles, applied or not.
    recipe: SettingsFile | None = None  # This is the recipe that was applied.
    matched: Environment | None = None  # This is the environment that --match names.

    def for_cell(self, cell: Cell) -> CellSettings:
        """Return the settings of one cell, with the overrides that match it applied in order."""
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
        """The results of `for_cell`, by the indexes of the overrides that apply.

        Merging is slow, and thousands of cells share a few results.
        """
        return {}
