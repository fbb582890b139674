"""The flags that make a link's result independent of the folder in which it ran."""

import re
from collections.abc import Iterable
from itertools import pairwise

_RPATH_BLOCK = 1024
_RPATH_SPARE = 400


def stable_link_words(linker_words: Iterable[str]) -> list[str]:
    """Words for the linker: no build id, which hashes paths, and an RPATH of a round length.

    Finishing replaces the build's own RPATH, but its length has by then moved everything behind it.
    """
    words = list(linker_words)
    folders = [word for flag, word in pairwise(words) if flag in ("-rpath", "--rpath", "-R")]
    folders += [match[1] for word in words if (match := re.fullmatch(r"(?:--?rpath=|-R)(.+)", word))]
    length = len(":".join(dict.fromkeys(folders)).encode(errors="surrogateescape"))
    padding = _RPATH_SPARE + -(length + _RPATH_SPARE) % _RPATH_BLOCK
    return ["--build-id=none", *(["-rpath=" + "/" * padding] if folders else [])]
