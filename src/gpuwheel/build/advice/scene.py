"""The tree and the tools of a build that has just failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.libraries import site_folders
from gpuwheel.core.versions import Python
from gpuwheel.sources.files import SourceFiles

FROM_THE_REPOSITORY = "Build from the repository: git+URL@REVISION."


@dataclass(frozen=True)
class Scene:
    """The places in which to look for what a build did not find."""

    files: SourceFiles  # This is the cell's copy of the source, with all that the build has made.
    project: Path
    python: Python
    # These are the include folders of the cell's toolkit and torch, if it has them.
    cuda_include: Path | None = None
    torch_include: Path | None = None
    sites: Sequence[Path] = ()
    sees_the_machine: bool = False  # Its compiler searches /usr/include.

    @classmethod
    def of(cls, build_env: BuildEnv) -> Self:
        tools = build_env.cell_tools
        return cls(
            files=SourceFiles(build_env.run.project.snapshot.root_in(build_env.workspace.source)),
            project=build_env.project,
            python=build_env.cell.python,
            cuda_include=tools.cuda.include if tools.cuda else None,
            torch_include=tools.torch.site / "torch/include" if tools.torch else None,
            sites=site_folders(build_env),
            sees_the_machine=not tools.compiler.is_provisioned,
        )

    @property
    def is_sdist(self) -> bool:
        return (self.files.root / "PKG-INFO").is_file()

    def shown(self, path: Path) -> str:
        """Return a path of the tree as the project's authors know it."""
        return path.relative_to(self.files.root).as_posix()

    def as_template(self, folder: Path) -> str:
        """Return a folder of the tree as the settings spell it."""
        above = next(
            up for up in (self.project, *self.project.parents) if folder.is_relative_to(up)
        )
        steps_up = [".."] * len(self.project.relative_to(above).parts)
        return "/".join(["{project}", *steps_up, *folder.relative_to(above).parts])

    def about_submodule(self, folder: Path) -> str:
        """Return the advice for a git submodule that is empty."""
        if self.is_sdist:
            return f"The sdist leaves out the submodule {self.shown(folder)}. {FROM_THE_REPOSITORY}"
        return (
            f"The git submodule {self.shown(folder)} is empty. "
            "Run `git submodule update --init --recursive` in the source."
        )
