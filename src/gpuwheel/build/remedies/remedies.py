"""What gpuwheel adds to a cell's settings and tools by itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gpuwheel.build.cell_tools import CellTools, resolve_tools
from gpuwheel.build.run import Run
from gpuwheel.core.cell import Cell
from gpuwheel.core.libraries import LATEST, cuda_libraries, split_version
from gpuwheel.settings.model import CellSettings


@dataclass(frozen=True)
class Remedies:
    """A set of remedies. The libraries are named as in `cuda-libraries`."""

    libraries: tuple[str, ...] = ()
    newest: tuple[str, ...] = ()  # The version of these that is usually linked is too old.
    shared_for_static: tuple[str, ...] = ()
    subfolders: tuple[str, ...] = ()  # The toolkit has moved headers into these.
    full_torch: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        values = dict(fields)
        for name, value in fields.items():
            if isinstance(value, list):
                values[name] = tuple(value)
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __bool__(self) -> bool:
        return self != Remedies()

    def __or__(self, other: "Remedies") -> "Remedies":
        return Remedies(
            libraries=tuple(sorted({*self.libraries, *other.libraries})),
            newest=tuple(sorted({*self.newest, *other.newest})),
            shared_for_static=tuple(sorted({*self.shared_for_static, *other.shared_for_static})),
            subfolders=tuple(sorted({*self.subfolders, *other.subfolders})),
            full_torch=self.full_torch or other.full_torch,
        )

    def __str__(self) -> str:
        return ", and ".join(self._phrases())

    def _phrases(self) -> Iterator[str]:
        if self.libraries or self.newest:
            yield f"cuda-libraries = {list(self.settings(CellSettings()).cuda_libraries)}"
        for name in self.shared_for_static:
            stem = cuda_libraries()[name].files[0]
            yield f"{stem}.so in place of {stem}_static.a"
        for name in self.subfolders:
            yield f"the toolkit's include/{name} on the include path"
        if self.full_torch:
            yield 'torch-environment = "full"'

    def settings(self, given: CellSettings) -> CellSettings:
        """Return the `given` settings with these remedies."""
        libraries = list(given.cuda_libraries)
        listed = {split_version(text)[0] for text in libraries}
        libraries += sorted({*self.libraries, *self.newest} - listed)
        versioned = [name + LATEST if name in self.newest else name for name in libraries]
        settings = replace(given, cuda_libraries=tuple(versioned))
        if self.full_torch:
            return replace(settings, torch_environment="full")
        return settings

    def set_up(
        self, run: Run, cell: Cell, locked: Mapping[str, Sequence[str]]
    ) -> tuple[CellSettings, CellTools]:
        """Return the cell's settings and its tools, both with these remedies."""
        settings = self.settings(run.project.settings.for_cell(cell))
        tools = resolve_tools(run, cell, settings, locked)
        if not tools.cuda:
            return settings, tools
        cuda = replace(
            tools.cuda,
            shared_for_static=self.shared_for_static,
            searched_subfolders=self.subfolders,
        )
        return settings, replace(tools, cuda=cuda)
