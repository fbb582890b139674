"""Reads the `pip` list of a conda environment file, which pip reads as a requirements file."""

import argparse
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuwheel.core.errors import UsageError

_COMMENT = re.compile(r"(^|\s)#.*")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=--?[A-Za-z])")
_LOCAL_PATH = re.compile(r"(?:file:(?!//))?([./][^\[]*|[\w-]+/[\w./+-]*)(\[.*\])?")


def read_pip_list(
    lines: Iterable[str], file: Path, shown: str, including: Sequence[Path] = ()
) -> list[str]:
    """Return requirements and options that mean the same in any order and in any folder.

    `lines` are from `file`, which error messages call `shown`. `including` has the files whose `-r`
    lines led to this one.
    """
    result: list[str] = []
    for line in lines:
        text = _COMMENT.sub("", line).strip()
        requirement, *rest = _FIRST_OPTION.split(text, maxsplit=1)
        try:
            options, unknown = _parser().parse_known_args(shlex.split("".join(rest)))
            if unknown:
                raise ValueError(f"gpuwheel does not support {unknown[0]}")
            if requirement or options.editable:  # pip ignores other options on such a line.
                result += _requirement(options.editable or requirement.strip(), options.hash, file)
            else:
                result += _options(options, file)
                for name in options.requirement:
                    result += _included(name, file, shown, including)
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
    """Return the requirement with any path made absolute, or nothing for the project itself."""
    local = _LOCAL_PATH.fullmatch(text)
    if local:
        name, extras = local.groups(default="")
        path = (file.parent / name).resolve()
        if file.resolve().is_relative_to(path):  # This is the project, which the cell builds.
            return []
        if not path.is_file():
            raise ValueError(
                f"{name} is not a file; install a folder in `before-build` or in a task"
            )
        text = path.as_uri() + extras
    for digest in hashes:
        text += f" --hash={digest}"
    return [text]


def _options(options: argparse.Namespace, file: Path) -> Iterator[str]:
    """Yield pip's options as uv spells them."""
    # No index replaces the usual one, since the build's own tools are installed in the same step.
    for url in options.index_url:
        yield f"--extra-index-url={_address(url, file)}"
    for url in options.find_links:
        yield f"--find-links={_address(url, file)}"
    for url in options.constraint:
        yield f"--constraint={_address(url, file)}"
    for host in options.trusted_host:
        yield f"--allow-insecure-host={host}"
    for names in options.no_binary:
        for name in names.split(","):
            yield f"--no-binary={name}"
    for names in options.only_binary:
        for name in names.split(","):
            yield f"--only-binary={name}"
    if options.pre:
        yield "--prerelease=allow"


def _address(text: str, file: Path) -> str:
    """Return `text` as a URL. A path is relative to `file`."""
    if "://" in text or text.startswith("${"):
        return text
    return _existing(text, file).as_uri()


def _existing(name: str, file: Path) -> Path:
    path = (file.parent / name.removeprefix("file:")).resolve()
    if not path.exists():
        raise ValueError(f"there is no {name} relative to {file.name}")
    return path


def _included(name: str, file: Path, shown: str, including: Sequence[Path]) -> list[str]:
    """Return the contents of the file that a `-r` line names. uv reads a remote one itself."""
    if "://" in name:
        return [f"--requirement={name}"]
    path = _existing(name, file)
    if path in including:
        raise ValueError(f"{name} includes itself")
    if not path.is_file():
        raise ValueError(f"{name} is not a file")
    lines = path.read_text(encoding="utf-8-sig").replace("\\\n", " ").splitlines()
    return read_pip_list(lines, path, f"{name}, from {shown},", [*including, path])
