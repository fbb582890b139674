"""Preprocessed text, in which labels stand for paths."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.call import NotUnderstood

_MARKER = re.compile(rb'(\n# \d+ ")((?:[^"\\\n]|\\.)*)')
_READS_A_FILE = re.compile(rb'\.inc(?:bin\b|lude\s*\\")')


@dataclass(frozen=True)
class Text:
    blob: Blob
    files: dict[str, str]  # the label of each file that went into it, by the path that gcc gave


def normalise(text: bytes, label: Callable[[str], str]) -> Text:
    """Rewrite the line markers, and nothing else: a path in a string literal is the program's business."""
    if _READS_A_FILE.search(text):
        raise NotUnderstood("its assembly reads a file that the preprocessor never sees")
    parts = _MARKER.split(b"\n" + text)
    files, spellings = {}, {}
    for quoted in dict.fromkeys(parts[2::3]):
        path = os.fsdecode(re.sub(rb"\\(.)", rb"\1", quoted))
        if path.startswith("<"):  # <built-in>, <command-line>
            spellings[quoted] = quoted
        else:
            files[path] = label(path)
            spellings[quoted] = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(files[path]))
    parts[2::3] = map(spellings.__getitem__, parts[2::3])
    return Text(Blob.of(b"".join(parts)[1:]), files)
