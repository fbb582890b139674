"""Preprocesses a file quickly, to see what it does with Python's headers.

That has to be seen again for every Python, but most of the time would go into torch's generated
lists of operators, its neural networks and the processor's intrinsics. Those are the same for every
Python and test none of its macros. So a *preview* has empty files in their place. It is never
compiled, unless the file includes none of them.
"""

import platform
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.compiler.graph.unit import Unit, UnitTexts
from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.reuse.fallback import preprocess_with_stand_ins

_EMPTY_HEADERS = Path(__file__).with_name("stand_ins") / "preview"
_NAMES_IN_TORCH = [
    path.relative_to(_EMPTY_HEADERS)
    for path in (*_EMPTY_HEADERS.glob("ATen/*.h"), *_EMPTY_HEADERS.glob("torch/*.h"))
]


@dataclass(frozen=True)
class Preview:
    """A file's texts with Python's real headers, but without the largest of torch's."""

    texts: UnitTexts
    is_complete: bool  # The file includes none of the empty headers, so these are its real texts.


def preview_of(unit: Unit, texts: UnitTexts) -> Preview | None:
    """Return a preview of `texts`, or None if it would not help."""
    if not _searches_torch(unit):
        return None
    if b"PYBIND11_MODULE" in (unit.call.cwd / unit.recipe.source).read_bytes():
        return None  # Its real texts will be needed anyway.
    folders = (_EMPTY_HEADERS, _EMPTY_HEADERS / platform.machine())
    preview = preprocess_with_stand_ins(unit, texts, *folders)
    if preview is None:
        return None
    for text in preview.by_name.values():
        if any(file.startswith(paths.STAND_INS) for file in text.files.values()):
            return Preview(preview, is_complete=False)
    return Preview(preview, is_complete=True)


def _searches_torch(unit: Unit) -> bool:
    """Whether each empty header takes the place of a real one, so that __has_include agrees."""
    first_pass, *_ = unit.recipe.passes.values()
    folders = []
    for argument in first_pass.preprocessor:
        if argument.flag in ("-I", "-isystem"):
            folders.append(unit.call.cwd / argument.value)
    for name in _NAMES_IN_TORCH:
        if not any((folder / name).is_file() for folder in folders):
            return False
    return True
