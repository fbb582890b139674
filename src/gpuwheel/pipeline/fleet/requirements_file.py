"""Reads the packages of a fleet from a requirements file, as pip would read them."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.pipeline.fleet.lines import Line, parse_line
from gpuwheel.settings.file import SettingsFile

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s*--hash[=\s]+\S+")
_OPTION = re.compile(r"(?P<name>--[\w-]+|-\w)[=\s]*(?P<value>.*)")
# These tell pip to take or to avoid wheels. gpuwheel builds every package from its source.
_IGNORED = ("--no-binary", "--only-binary", "--prefer-binary", "--require-hashes")
_INDEXES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")


def read_requirements(path: Path, emit: Emit, including: Sequence[Path] = ()) -> list[Line]:
    """Return the file's lines, with those of the files that its `-r` lines name."""
    file = SettingsFile.read(path)
    lines = []
    has_hashes = False
    for number, joined in _joined_lines(file.text):
        text, hashes = _HASH.subn("", _COMMENT.sub("", joined).strip())
        has_hashes = has_hashes or bool(hashes)
        place = f"{file.name}:{number}"
        option = _OPTION.fullmatch(text)
        if "${" in text:  # Its value is often a token, which messages would then show.
            raise UsageError(f"gpuwheel does not fill in ${{...}} in a requirements file ({place})")
        if not option:
            lines.append(_line(text, place))
        elif option["name"] in ("-e", "--editable"):
            lines.append(_line(option["value"], place))
        elif option["name"] in ("-r", "--requirement"):
            included = path.parent / option["value"].strip("\"'")
            if included.resolve() in (*including, path.resolve()):
                raise UsageError(f"{option['value']} includes itself ({place})")
            lines += read_requirements(included, emit, [*including, path.resolve()])
        elif option["name"] not in _IGNORED:
            raise _unsupported(option["name"], place)
    if has_hashes:
        emit(Notice(f"the hashes in {file.name} are not checked", warning=True))
    return [line for line in lines if line.source]


def _line(text: str, place: str) -> Line:
    later_option = re.search(r"\s(--[\w-]+|-C)", text)
    if later_option:
        raise _unsupported(later_option[1], place)
    return parse_line(text, place)


def _joined_lines(text: str) -> list[tuple[int, str]]:
    """Return each line with its number, joined with those that continue it."""
    lines: list[tuple[int, str]] = []
    is_continued = False
    for number, line in enumerate(text.splitlines(), 1):
        if is_continued:
            first, start = lines.pop()
            lines.append((first, f"{start.rstrip()[:-1]} {line}"))
        else:
            lines.append((number, line))
        is_continued = line.rstrip().endswith("\\") and not line.lstrip().startswith("#")
    return lines


def _unsupported(option: str, place: str) -> UsageError:
    message = f"gpuwheel does not support {option} in a requirements file ({place})"
    if option in _INDEXES:
        fix = "Remove that line. If the packages' sdists are there, name the index in UV_INDEX."
        return UsageError(message, fix)
    return UsageError(message, "Remove that line.")
