"""Explains a header that a compiler did not find."""

import re
import sysconfig
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from gpuwheel.build.advice.scene import FROM_THE_REPOSITORY, Scene
from gpuwheel.core.compat import read_data
from gpuwheel.core.libraries import library_with_header
from gpuwheel.sources.files import SourceFiles

_TORCH_FOLDERS = ("torch/", "ATen/", "c10/", "THC/")
_CCCL_FOLDERS = ("thrust/", "cub/", "cuda/")
_FROM_CUDA_SAMPLES = ("helper_cuda.h", "helper_math.h", "helper_functions.h", "helper_string.h")
# These Python packages have headers, in a folder of their own name, and a function that finds it.
_WITH_HEADERS = {"numpy": "get_include", "pybind11": "get_include", "nanobind": "include_dir"}
_MACHINE_FOLDERS = (
    "/usr/include",
    "/usr/local/include",
    f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}",
)


def why_no_header(name: str, error: str, scene: Scene) -> str:
    """Return why the header `name` is missing. `error` has the line that includes it."""
    header = _MissingHeader(name, error, scene)
    # What the build's own tree shows comes before what is only known about the name.
    for explain in (
        header.in_torch,
        header.in_toolkit,
        header.in_empty_submodule,
        header.in_python_package,
        header.in_source,
        header.from_nvidia,
        header.from_another_library,
        header.left_out,
    ):
        reason = explain()
        if reason:
            return f"The compiler cannot find {name}. {reason}"
    return ""


@dataclass(frozen=True)
class _MissingHeader:
    """Each method looks in one place, and returns "" if that explains nothing."""

    name: str
    error: str
    scene: Scene

    def in_torch(self) -> str:
        include = self.scene.torch_include
        if not self.name.startswith(_TORCH_FOLDERS):
            return ""
        if not include:
            return "It is torch's. Say which torch: --torch 2.11, or `torch` in the settings."
        in_api = include / "torch/csrc/api/include" / self.name
        if (include / self.name).is_file() or in_api.is_file():
            return (
                "torch has it, but the project compiles this file without torch's include folders."
            )
        top, *_, file = PurePosixPath(self.name).parts
        moved = SourceFiles(include / top).ending_with(file)
        if len(moved) == 1:
            return (
                f"This torch has it as {moved[0].relative_to(include).as_posix()}. "
                "Change the #include with `patches`, or choose another torch."
            )
        return (
            "This torch does not have it, so the project is written for another version of torch."
        )

    def in_toolkit(self) -> str:
        include = self.scene.cuda_include
        if not include or ".." in self.name or self.scene.files.ending_with(self.name):
            return ""
        found = SourceFiles(include).ending_with(self.name)
        # Deep in CCCL there is a header for nearly any plain name.
        for folder in sorted(self._folder_above(path) for path in found):
            if include in (folder, folder.parent):
                shown = Path("include", folder.relative_to(include)).as_posix()
                advice = self._not_searched(f"{{cuda_home}}/{shown}")
                return f"The toolkit has it in {shown}, {advice}"
        return ""

    def in_empty_submodule(self) -> str:
        parts = {_plain(part) for part in PurePosixPath(self.name).with_suffix("").parts}
        for folder in self.scene.files.empty_submodules():
            if _plain(folder.name) in parts:
                return self.scene.about_submodule(folder)
        return ""

    def in_python_package(self) -> str:
        package = self.name.partition("/")[0]
        if package not in _WITH_HEADERS or self.scene.files.ending_with(self.name):
            return ""
        if any((site / package).is_dir() for site in self.scene.sites):
            return (
                f"The build has {package}, but the project does not pass "
                f"{package}.{_WITH_HEADERS[package]}() to the compiler."
            )
        return f'It is {package}\'s, which the build lacks. Add it: build-requires = ["{package}"]'

    def in_source(self) -> str:
        scene = self.scene
        found = scene.files.ending_with(self.name)
        for suffix in (".in", ".cmake"):
            for template in scene.files.ending_with(self.name + suffix):
                if template.with_suffix("") in found:
                    continue
                return (
                    f"It is made from {scene.shown(template)}, which the build has not done. "
                    "Run the project's step for that in `before-build`."
                )
        if len(found) == 1 and ".." not in self.name:
            advice = self._not_searched(scene.as_template(self._folder_above(found[0])))
            return f"The source has {scene.shown(found[0])}, {advice}"
        if found:
            shown = ", ".join(map(scene.shown, found[:3]))
            return f"The source has {shown}, but the project's include path does not lead there."
        return ""

    def from_nvidia(self) -> str:
        library = library_with_header(self.name)
        if self.name in _FROM_CUDA_SAMPLES:
            return "It is in NVIDIA's cuda-samples repository, and not in the toolkit."
        if not self.scene.cuda_include:
            if library or re.fullmatch(r"cuda(_runtime\w*|_[bf]\w+)?\.h", self.name):
                return "It is CUDA's, and this cell is not for CUDA."
            return ""
        if library:
            return (
                f"It belongs to NVIDIA's {library.name}, and the cell's toolkit does not have it."
            )
        if self.name.startswith(_CCCL_FOLDERS) and not self._is_quoted:
            return (
                "This toolkit's CCCL does not have it, so the project is for another CUDA version."
            )
        return ""

    def from_another_library(self) -> str:
        reasons = []
        for folder in _MACHINE_FOLDERS:
            if not self.scene.sees_the_machine and Path(folder, self.name).is_file():
                reasons.append(f"It is in {folder}, which the provisioned gcc does not search.")
                break
        for glob, package in read_data("packages")["headers"].items():
            if fnmatchcase(self.name, glob):
                reasons.append(f'Take it from conda-forge: conda-packages = ["{package}"]')
                return " ".join(reasons)
        if reasons:
            reasons.append('Name its library in `conda-packages`, or set toolchain = "system".')
        return " ".join(reasons)

    def left_out(self) -> str:
        scene = self.scene
        empty = scene.files.empty_submodules()
        if empty:
            return f"{scene.about_submodule(empty[0])} It may have the header."
        if scene.is_sdist and self._is_quoted:
            return f"The sdist seems to leave it out. {FROM_THE_REPOSITORY}"
        if self.name.startswith("../"):
            return "If it lies above the project's folder, set `source` and `subdirectory`."
        return (
            "It is not in the source, in the cell's tools or in /usr/include. "
            "If it belongs to a library, name that in `conda-packages`."
        )

    @property
    def _is_quoted(self) -> bool:
        """Whether it is included as a project's own headers are."""
        return f'"{self.name}"' in self.error

    def _folder_above(self, file: Path) -> Path:
        """Return the folder in which the header's name leads to `file`."""
        return file.parents[len(PurePosixPath(self.name).parts) - 1]

    def _not_searched(self, folder: str) -> str:
        variable = "INCLUDE" if "Cannot open include file" in self.error else "CPATH"
        return (
            "but the project does not pass that folder to the compiler. "
            f'Add it: environment = {{ {variable} = "{folder}" }}'
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
