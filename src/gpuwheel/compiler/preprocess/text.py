"""Preprocessed text, in which the line markers name files by their stable paths."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import hide_arch_list
from gpuwheel.compiler.preprocess import hazards, paths, raw_strings
from gpuwheel.compiler.preprocess.own_text import (
    OwnText,
    is_own,
    is_python_header,
    is_torch_header,
    own_text,
)

# A line marker looks like this: # 12 "file.h" 1 3
# Splitting a text by this pattern gives the text before the first marker, and then three parts for
# each marker: its start, its file, and everything from the closing quote to the next marker.
_MARKER = re.compile(rb'(\n# \d+ ")([^"\\\n]*(?:\\.[^"\\\n]*)*)')
_STARTS, _FILES, _RESTS = slice(1, None, 3), slice(2, None, 3), slice(3, None, 3)
CHANGE_OF_FILE = re.compile(rb'\n# \d+ "([^\n]*)" [12]\b')
# With -dI, gcc prints each #include directive in this form.
_INCLUDE = re.compile(rb'\n#(?:include|include_next|import) [<"](.*)[>"](?=\n)')
# This is how the value of __TIMESTAMP__ ends.
_TIMESTAMP = re.compile(rb':\d\d:\d\d \d{4}\\*"')


@dataclass(frozen=True)
class PreprocessedText:
    """The output of one run of the preprocessor, and what is known about it."""

    blob: Blob
    # This maps the path of each file that was read, as gcc gave it, to its stable path.
    files: Mapping[str, str]
    # This is known only if Python's headers, or their stand-ins, were read.
    own: OwnText | None
    # These are the names that `hide_arch_list` changed, with the real name for each.
    hidden_names: Mapping[str, str]
    # These are the stable paths of the files that were only ever included as system headers.
    system_headers: frozenset[str]
    messages: str = ""
    # The next two are known only if the preprocessor has just run.
    included: frozenset[str] = frozenset()  # It has every #include's name, even if to no effect.
    has_timestamp: bool = False
    trimmed_by: str = ""  # If the text was trimmed, this is the version of the rules.

    @property
    def reads_python(self) -> bool:
        """Whether any header of Python or pybind11 was read."""
        return any(map(is_python_header, self.files.values()))

    @property
    def reads_torch(self) -> bool:
        return any(map(is_torch_header, self.files.values()))

    def dependencies(self, *, with_system_headers: bool) -> list[str]:
        """Return the paths that belong in a dependency file."""
        files = []
        for path, stable in self.files.items():
            is_wanted = with_system_headers or stable not in self.system_headers
            if is_wanted and not stable.startswith(paths.STAND_INS):
                files.append(path)
        return files


def split_by_file(text: bytes) -> list[bytes]:
    """Split `text` wherever the preprocessor entered or left a file.

    Most of these sections are the same in every file of a project.
    """
    starts = [marker.start() for marker in CHANGE_OF_FILE.finditer(text)]
    spans = zip([0, *starts], [*starts, len(text)], strict=True)
    return [text[start:end] for start, end in spans]


def pieces_of(section: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the stable path and the text of each run of lines after a line marker."""
    parts = _MARKER.split(section)
    for file, rest in zip(parts[_FILES], parts[_RESTS], strict=True):
        yield os.fsdecode(file), _without_first_line(rest)


def normalise(
    text: bytes, call: GccCompile, stable_path: Callable[[str], str], *, for_cicc: bool = False
) -> PreprocessedText:
    """Put stable paths into the line markers of the preprocessor's output.

    No other path is changed, because one in a string literal is part of the program.
    """
    hidden_names: dict[str, str] = {}
    if for_cicc:
        text, hidden_names = hide_arch_list(text)
    text, included = _remove_includes(b"\n" + raw_strings.mask(text))

    parts = _MARKER.split(text)
    files, own_files = _rewrite_markers(parts, stable_path)
    own_pieces = []
    for start, file, rest in zip(parts[_STARTS], parts[_FILES], parts[_RESTS], strict=True):
        if file in own_files:
            line_number = int(start.strip(b'\n# "'))
            own_pieces.append((file, line_number, _without_first_line(rest)))
    hazards.check(call, text, b"\n".join(piece for _, _, piece in own_pieces), files)

    own = None
    if any(is_python_header(file) or file.startswith(paths.STAND_INS) for file in files.values()):
        own = own_text(own_pieces)
    normalised = raw_strings.unmask(b"".join(parts)).removeprefix(b"\n")
    return PreprocessedText(
        blob=Blob.of(normalised),
        files=files,
        own=own,
        hidden_names=hidden_names,
        system_headers=_system_headers(zip(parts[_FILES], parts[_RESTS], strict=True)),
        included=included,
        has_timestamp=_TIMESTAMP.search(text) is not None,
    )


def _remove_includes(text: bytes) -> tuple[bytes, frozenset[str]]:
    """Return `text` without the directives that -dI printed, and the names that they include."""
    parts = _INCLUDE.split(text)
    between, names = parts[::2], parts[1::2]
    return b"\n".join(between), frozenset(map(os.fsdecode, set(names)))


def _rewrite_markers(
    parts: list[bytes], stable_path: Callable[[str], str]
) -> tuple[dict[str, str], set[bytes]]:
    """Replace each marker's file in `parts` with its stable path.

    Return the stable path of each real file, and the own files as the markers now spell them.
    """
    files: dict[str, str] = {}
    own_files = set()
    new_spellings = {}
    for escaped in dict.fromkeys(parts[_FILES]):
        name = os.fsdecode(re.sub(rb"\\(.)", rb"\1", escaped))
        if not name.startswith("<"):  # <built-in> and <command-line> are not files.
            name = files.setdefault(name, stable_path(name))
        new_spellings[escaped] = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(name))
        if is_own(name):
            own_files.add(new_spellings[escaped])
    parts[_FILES] = [new_spellings[escaped] for escaped in parts[_FILES]]
    return files, own_files


def _without_first_line(rest: bytes) -> bytes:
    return rest.partition(b"\n")[2]


def _system_headers(markers: Iterable[tuple[bytes, bytes]]) -> frozenset[str]:
    """Return the files that were only ever included as system headers.

    `markers` are each marker's file and what follows it. There, the flag 1 starts a file, and the
    flag 3 marks a system header.
    """
    system, others = set(), set()
    for file, rest in markers:
        if rest.startswith(b'" 1 3'):
            system.add(file)
        elif rest.startswith(b'" 1'):
            others.add(file)
    return frozenset(map(os.fsdecode, system - others))
