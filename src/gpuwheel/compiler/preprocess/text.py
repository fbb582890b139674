"""Preprocessed text, in which labels stand for paths."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import hide_arch_list
from gpuwheel.compiler.preprocess import hazards, paths, raw_strings
from gpuwheel.compiler.preprocess.own_text import OwnText, is_own, is_pythons, own_text

_MARKER = re.compile(rb'(\n# \d+ ")([^"\\\n]*(?:\\.[^"\\\n]*)*)')
_INCLUDE = re.compile(rb'\n#(?:include|include_next|import) [<"](.*)[>"](?=\n)')  # as -dI prints it
_TIMESTAMP = re.compile(rb':\d\d:\d\d \d{4}\\*"')  # what __TIMESTAMP__ ends with


@dataclass(frozen=True)
class PreprocessedText:
    blob: Blob
    files: Mapping[str, str]  # the label of each file that went into it, by the path that gcc gave
    own: OwnText | None  # only where Python's headers, or their stand-ins, were read
    hidden_names: Mapping[str, str]  # see names.hide_arch_list
    system_labels: frozenset[str]  # of the files that were only ever included as system headers
    messages: str = ""
    # These two are known only where the preprocessor has just run.
    included: frozenset[str] = frozenset()  # every name that was included, even to no effect
    has_timestamp: bool = False

    @property
    def reads_python(self) -> bool:
        return any(map(is_pythons, self.files.values()))

    def dependencies(self, *, with_system_headers: bool) -> list[str]:
        return [
            path
            for path, label in self.files.items()
            if with_system_headers or label not in self.system_labels
        ]

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        """Yield the label and the text of each run of lines from one file."""
        parts = _MARKER.split(b"\n" + self.blob.read())
        for label, rest in zip(parts[2::3], parts[3::3], strict=True):
            yield os.fsdecode(label), rest.partition(b"\n")[2]


def normalise(
    text: bytes, call: GccCompile, label: Callable[[str], str], *, for_cicc: bool = False
) -> PreprocessedText:
    """Rewrite the line markers, and no other path: one in a string literal is the program's business."""
    text, hidden_names = hide_arch_list(text) if for_cicc else (text, {})
    between_includes = _INCLUDE.split(b"\n" + raw_strings.mask(text))
    text = b"\n".join(between_includes[::2])
    parts = _MARKER.split(
        text
    )  # text, then in threes: a marker's start, its path, all up to the next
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
    pieces = [
        (file, int(start[3:-2]), rest.partition(b"\n")[2])
        for start, file, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
        if file in own
    ]
    hazards.check(call, text, b"\n".join(piece for _, _, piece in pieces), files)
    is_near_python = any(
        is_pythons(name) or name.startswith(paths.STAND_INS) for name in files.values()
    )
    return PreprocessedText(
        blob=Blob.of(raw_strings.unmask(b"".join(parts))[1:]),
        files=files,
        own=own_text(pieces) if is_near_python else None,
        hidden_names=hidden_names,
        system_labels=_system_labels(zip(parts[2::3], parts[3::3], strict=True)),
        included=frozenset(map(os.fsdecode, set(between_includes[1::2]))),
        has_timestamp=_TIMESTAMP.search(text) is not None,
    )


def _system_labels(markers: Iterable[tuple[bytes, bytes]]) -> frozenset[str]:
    """`markers` are each marker's label and what follows it. Flag 1 starts a file, and 3 marks a system header."""
    system, others = set(), set()
    for label, rest in markers:
        if rest.startswith(b'" 1 3'):
            system.add(label)
        elif rest.startswith(b'" 1'):
            others.add(label)
    return frozenset(map(os.fsdecode, system - others))
