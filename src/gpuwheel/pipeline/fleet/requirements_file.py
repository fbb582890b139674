"""Reads the packages of a fleet from a requirements file, as pip would read them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.pipeline.fleet.lines import Line, parse_line
from gpuwheel.settings.file import SettingsFile
from gpuwheel.sources.location import index_requirement
from gpuwheel.sources.project import requirement_name

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s*--hash[=\s]+\S+")
_OPTION = re.compile(r"(?P<name>--[\w-]+|-\w)[=\s]*(?P<value>.*)")
_LABEL = re.compile(r"(?<=\w)\+[\w.-]+")
_BARE_NAME = re.compile(r"\w[\w.-]*\s*($|[\[;])")
# These tell pip to take or to avoid wheels. gpuwheel builds every package from its source.
_IGNORED = ("--no-binary", "--only-binary", "--prefer-binary", "--require-hashes")
_INDEXES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")


def read_requirements(paths: Sequence[Path], emit: Emit) -> list[Line]:
    """Return the files' lines, of which those that ask for the same package are joined."""
    lines: list[Line] = []
    for path in paths:
        for line in _read_file(path, emit):
            _add(lines, line)
    return lines


def _add(lines: list[Line], line: Line) -> None:
    """Add a line, or narrow an earlier one by it. Two lines that pin a version both stay."""
    for index, earlier in enumerate(lines):
        if not (earlier.requirement and line.requirement) or line.is_torch:
            continue
        is_same_package = requirement_name(earlier.source) == requirement_name(line.source)
        if not is_same_package or earlier.marker != line.marker:
            continue
        versions = earlier.requirement.specifier & line.requirement.specifier
        if sum(each.operator == "==" and "*" not in each.version for each in versions) < 2:
            lines[index] = _from_index(earlier, f"{earlier.requirement.name}{versions}")
            return
    lines.append(line)


def _read_file(path: Path, emit: Emit, including: Sequence[Path] = ()) -> list[Line]:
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
            lines.append(_plain_line(text, place, emit))
        elif option["name"] in ("-e", "--editable"):
            lines.append(_editable_line(option["value"], place))
        elif option["name"] in ("-r", "--requirement"):
            included = path.parent / option["value"].strip("\"'")
            if included.resolve() in (*including, path.resolve()):
                raise UsageError(f"{option['value']} includes itself ({place})")
            lines += _read_file(included, emit, [*including, path.resolve()])
        elif option["name"] in _INDEXES:
            fix = "Remove that line. If the packages' sdists are there, name the index in UV_INDEX."
            raise _unsupported(option["name"], place, fix)
        elif option["name"] not in _IGNORED:
            raise _unsupported(option["name"], place, "Remove that line.")
    if has_hashes:
        emit(Notice(f"the hashes in {file.name} are not checked", warning=True))
    return [line for line in lines if line.source]


def _plain_line(text: str, place: str, emit: Emit) -> Line:
    """Read a line as pip does, for which a name is never a folder."""
    line = _line(text, place)
    if index_requirement(line.source) is None:
        return line
    source = line.source
    if not line.is_torch:
        source = _LABEL.sub("", source)  # `pip freeze` writes a wheel's label, which no sdist has.
    if source != line.source:
        emit(Notice(f"building {source} for {line.source} ({place})"))
    return _from_index(line, source)


def _from_index(line: Line, source: str) -> Line:
    return replace(line, source=source, requirement=index_requirement(source))


def _editable_line(text: str, place: str) -> Line:
    """Read the value of -e, which is a path or a URL, and never a name on the package index."""
    text = text.strip("\"'")
    if _BARE_NAME.match(text):
        text = f"./{text}"
    return _line(text, place)


def _line(text: str, place: str) -> Line:
    later_option = re.search(r"\s(--[\w-]+|-C)", text)
    if not later_option:
        return parse_line(text, place)
    option = later_option[1]
    fix = "Remove that option."
    if option in ("--config-settings", "-C"):
        fix = "Remove that option, and set `config-settings` in the package's [[packages]] table."
    raise _unsupported(option, place, fix)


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


def _unsupported(option: str, place: str, fix: str) -> UsageError:
    return UsageError(f"gpuwheel does not support {option} in a requirements file ({place})", fix)
