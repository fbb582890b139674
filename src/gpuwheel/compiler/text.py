"""Preprocessed text, in which labels stand for paths."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gpuwheel.compiler import paths
from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.call import NotUnderstood
from gpuwheel.compiler.names import hide_arch_list
from gpuwheel.compiler.own_text import OwnText, is_own, is_pythons, own_text

_MARKER = re.compile(rb'(\n# \d+ ")([^"\\\n]*(?:\\.[^"\\\n]*)*)')
_READS_A_FILE = re.compile(rb'\.inc(?:bin\b|lude\s*\\")')


@dataclass(frozen=True)
class Text:
    blob: Blob
    files: Mapping[str, str]  # the label of each file that went into it, by the path that gcc gave
    own: OwnText | None  # only where Python's headers, or their stand-ins, were read
    hidden_names: Mapping[str, str]  # see names.hide_arch_list
    messages: str = ""

    @property
    def reads_python(self) -> bool:
        return any(map(is_pythons, self.files.values()))


def normalise(text: bytes, label: Callable[[str], str], *, for_cicc: bool = False) -> Text:
    """Rewrite the line markers, and no other path: one in a string literal is the program's business."""
    if _READS_A_FILE.search(text):
        raise NotUnderstood("its assembly reads a file that the preprocessor never sees")
    text, hidden_names = hide_arch_list(text) if for_cicc else (text, {})
    parts = _MARKER.split(b"\n" + text)  # text, then in threes: a marker's start, its path, all up to the next
    files: dict[str, str] = {}
    spellings, own = {}, set()
    for quoted in dict.fromkeys(parts[2::3]):
        name = os.fsdecode(re.sub(rb"\\(.)", rb"\1", quoted))
        if not name.startswith("<"):  # <built-in>, <command-line>
            name = files.setdefault(name, label(name))
        spellings[quoted] = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(name))
        if is_own(name):
            own.add(spellings[quoted])
    parts[2::3] = map(spellings.__getitem__, parts[2::3])
    pieces = (
        (file, int(start[3:-2]), rest.partition(b"\n")[2])
        for start, file, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
        if file in own
    )
    is_near_python = any(is_pythons(name) or name.startswith(paths.STAND_INS) for name in files.values())
    return Text(Blob.of(b"".join(parts)[1:]), files, own_text(pieces) if is_near_python else None, hidden_names)
