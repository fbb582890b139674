"""The flags that make a link's result independent of the folder in which it ran."""

import re
from collections.abc import Iterable
from itertools import pairwise

_ROOM_FOR_EACH = 512
_SPARE = 400


def stable_link_words(linker_words: Iterable[str]) -> list[str]:
    """Words for the linker: no build id, which hashes paths, and an RPATH whose length its folders do not decide.

    Finishing replaces the build's own RPATH, but its length has by then moved everything behind it.
    """
    words = list(linker_words)
    folders = [word for flag, word in pairwise(words) if flag in ("-rpath", "--rpath", "-R")]
    folders += [
        match[1] for word in words if (match := re.fullmatch(r"(?:--?rpath=|-R)(.+)", word))
    ]
    length = len(":".join(dict.fromkeys(folders)).encode(errors="surrogateescape"))
    padding = _SPARE + -length % (_ROOM_FOR_EACH * max(len(set(folders)), 1))
    return ["--build-id=none", *(["-rpath=" + "/" * padding] if folders else [])]
