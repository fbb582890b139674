"""Reads the versions of Python, torch and CUDA as users type them.

Each parser raises ValueError with a message for the user.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.core import compat
from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda
from gpuwheel.settings.selector import TORCH_BUILD

# These patterns match the word that may stand before a version, as in `CUDA 12.8` or `torch>=2.9`.
PRODUCT_NAMES = {"python": "c?python", "torch": "(py)?torch", "cuda": "cuda", "rocm": "rocm"}

# This variable names the newest series of torch to look for on the package index.
NEWEST_TORCH = "GPUWHEEL_NEWEST_TORCH"
# This is in the error for a range that only a version newer than the data could satisfy.
BEYOND_THE_DATA = "the newest that is known is"

_BOUND = r"(?:[<>]=?|[!~]=)\s*[^,;\s<>]+"
_RANGE_OR_WORD = rf"{_BOUND}(?:[\s,]*{_BOUND})*|[^,;\s]+"


class OpenTorches(tuple[Torch, ...]):
    """The torches of a setting that would also take in a release that is newer than the data."""


def split_words(text: str, product_name: str = "") -> list[str]:
    """Split at commas and spaces, except between the bounds of a range. Drop `product_name`."""
    if product_name:
        text = re.sub(rf"(?i)\b(?:{product_name})\s*(?=[<>!~]|==|\s[0-9])", "", text)
    text = re.sub(r"==\s+", "==", text)
    return re.findall(_RANGE_OR_WORD, text)


def split_alternatives(text: str, product_name: str) -> list[str]:
    """Split a selector's text into words, but keep a range such as ==2.9.*,!=2.9.0 whole."""
    if "[" in text:  # A glob's brackets may hold a comma.
        return [text]
    words = split_words(text, product_name)
    if not words:
        return [text]  # The selector reports this as an error.
    is_range = all(map(Range.is_one, words))
    if is_range and not all(word.startswith("==") for word in words):
        return [",".join(words)]
    return words


def _in_range(text: str, known: Sequence[Release]) -> list[Release]:
    bounds = Range.parse(text)
    found = [release for release in known if release in bounds]
    if found:
        return found
    message = f"no known version is in the range {text!r}"
    if _goes_past(bounds, known[-1].series):
        message += f"; {BEYOND_THE_DATA} {known[-1].series}"
    raise ValueError(message)


def _goes_past(bounds: Range, series: Release) -> bool:
    """Whether the range holds a later series than `series`."""
    for major in (series.major, series.major + 1):
        for minor in range(100):
            later = Release((major, minor))
            if later > series and later in bounds:
                return True
    return False


def is_open(word: str) -> bool:
    """Whether a valid word of `torch` would also mean a release that is newer than the data."""
    text = word.lower().partition("+")[0]
    if not Range.is_one(text) or text.startswith("=="):
        return text == "latest"
    return _goes_past(Range.parse(text), compat.newest_shipped_torch())


def parse_pythons(text: str) -> list[Python]:
    """Return the Pythons that one version or range means."""
    known = compat.known_pythons()
    if Range.is_one(text):
        releases = _in_range(text, [python.release for python in known])
        return [Python(release.parts[1]) for release in releases]
    python = Python.parse(text)
    if python < known[0]:
        raise ValueError(f"Python {python} is too old: the oldest is {known[0]}")
    return [python]


def parse_torches(text: str) -> list[Torch]:
    """Return the torches that one version, range or word means."""
    text = text.lower()
    if "+" in text:
        version, _, build = text.partition("+")
        if not TORCH_BUILD.fullmatch(build):
            raise ValueError(
                f"{text!r} is not one of PyTorch's builds, such as 2.8.0+cu128; "
                "for a vendor's, use --match"
            )
        return [replace(torch, build=build) for torch in parse_torches(version)]
    releases = compat.torch_releases()
    if text == "latest":
        return [Torch(False, releases[-1].series)]
    if Range.is_one(text) and not text.startswith("=="):
        return _torches_in_range(text)
    torch = Torch.parse(text)
    if compat.torch_facts(torch) is None:
        oldest, newest = releases[0].series, releases[-1].series
        raise ValueError(f"gpuwheel has no torch {torch}: it knows {oldest} to {newest}")
    return [torch]


def _torches_in_range(text: str) -> list[Torch]:
    """Return one torch for each series. It names a patch only if the range excludes the newest."""
    releases = compat.torch_releases()
    newest = {release.series: release for release in releases}
    newest_in_range = {release.series: release for release in _in_range(text, releases)}
    torches = []
    for series, release in newest_in_range.items():
        if release == newest[series]:
            torches.append(Torch(False, series))
        else:
            torches.append(Torch(False, release))
    return torches


def parse_toolkit(text: str) -> Release:
    """Return one CUDA release that gpuwheel has facts about."""
    release = parse_cuda(text)
    if compat.cuda_facts(release) is None:
        known = ", ".join(map(str, compat.cuda_series()))
        raise ValueError(f"gpuwheel has no CUDA {release}: it knows {known}")
    return release


def parse_cudas(text: str) -> list[Release]:
    """Return the CUDA releases that one version or range means."""
    # ==12.8.1 is no range but one release, which may be a patch or newer than gpuwheel's data.
    if re.fullmatch(r"==[0-9]+(\.[0-9]+){1,2}", text):
        text = text.removeprefix("==")
    if Range.is_one(text):
        return _in_range(text, [*compat.cuda_series(), *compat.new_cudas()])
    return [parse_toolkit(text)]
