"""Reads the `pip` list of a conda environment file, which conda gives to pip as a requirements file."""

import argparse
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuwheel.core.errors import UsageError

_COMMENT = re.compile(r"(^|\s)#.*")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=--?[a-z])")
_LOCAL_PATH = re.compile(r"(?:file:(?!//))?([./][^\[]*|[\w-]+/[\w./+-]*)(\[.*\])?")


def read_pip_list(
    lines: Iterable[str], file: Path, shown: str, above: Sequence[Path] = ()
) -> list[str]:
    """Return requirements and options that mean the same in any order and in any folder.

    `above` has the files that included this one.
    """
    result: list[str] = []
    for line in lines:
        text = _COMMENT.sub("", line).strip()
        requirement, *rest = _FIRST_OPTION.split(text, maxsplit=1)
        try:
            options, unknown = _parser().parse_known_args(shlex.split("".join(rest)))
            if unknown:
                raise ValueError(f"gpuwheel does not support {unknown[0]}")
            if requirement or options.editable:  # pip ignores the other options on such a line
                result += _requirement(options.editable or requirement.strip(), options.hash, file)
            else:
                result += _options(options, file)
                for name in options.requirement:
                    result += _included(name, file, shown, above)
        except (argparse.ArgumentError, ValueError) as error:
            raise UsageError(f"{shown} has the pip line {text!r}: {error}") from None
    return result


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-i", "--index-url", "--extra-index-url", action="append", default=[])
    parser.add_argument("-f", "--find-links", action="append", default=[])
    parser.add_argument("-r", "--requirement", action="append", default=[])
    parser.add_argument("-c", "--constraint", action="append", default=[])
    parser.add_argument("-e", "--editable")
    for name in ("--hash", "--no-binary", "--only-binary", "--trusted-host"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--pre", "--prefer-binary"):
        parser.add_argument(name, action="store_true")
    return parser


def _requirement(text: str, hashes: Sequence[str], file: Path) -> list[str]:
    local = _LOCAL_PATH.fullmatch(text)
    if local:
        path = (file.parent / local[1]).resolve()
        if file.resolve().is_relative_to(path):  # the project itself, which the cell builds
            return []
        if not path.is_file():
            raise ValueError(
                f"{local[1]} is not a file; install a folder in `before-build` or in a task"
            )
        text = path.as_uri() + (local[2] or "")
    return [" ".join([text, *(f"--hash={digest}" for digest in hashes)])]


def _options(options: argparse.Namespace, file: Path) -> Iterator[str]:
    # No index replaces the usual one, since the build's own tools are installed in the same step.
    yield from (f"--extra-index-url={_address(url, file)}" for url in options.index_url)
    yield from (f"--find-links={_address(url, file)}" for url in options.find_links)
    yield from (f"--constraint={_address(url, file)}" for url in options.constraint)
    yield from (f"--allow-insecure-host={host}" for host in options.trusted_host)
    yield from (f"--no-binary={name}" for names in options.no_binary for name in names.split(","))
    yield from (
        f"--only-binary={name}" for names in options.only_binary for name in names.split(",")
    )
    if options.pre:
        yield "--prerelease=allow"


def _address(text: str, file: Path) -> str:
    if "://" in text or text.startswith("${"):
        return text
    return _existing(text, file).as_uri()


def _existing(name: str, file: Path) -> Path:
    path = (file.parent / name.removeprefix("file:")).resolve()
    if not path.exists():
        raise ValueError(f"there is no {name} relative to {file.name}")
    return path


def _included(name: str, file: Path, shown: str, above: Sequence[Path]) -> list[str]:
    if "://" in name:
        return [f"--requirement={name}"]
    path = _existing(name, file)
    if path in above or not path.is_file():
        raise ValueError(f"{name} includes itself" if path in above else f"{name} is not a file")
    lines = path.read_text(encoding="utf-8-sig").replace("\\\n", " ").splitlines()
    return read_pip_list(lines, path, f"{name}, from {shown},", [*above, path])
