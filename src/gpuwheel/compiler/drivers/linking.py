"""The flags that make a link's result independent of the folder in which it ran."""

import re
from collections.abc import Iterable
from itertools import pairwise

# The RPATH is padded to a multiple of so many bytes for each of its folders, plus a fixed amount.
_BYTES_PER_FOLDER = 512
_SPARE_BYTES = 400


def stable_link_words(linker_words: Iterable[str]) -> list[str]:
    """Return the words to add for the linker, given those that it already gets.

    They turn off the build id, which is a hash that covers paths. They also pad the RPATH to a
    length that does not depend on its folders. gpuwheel later replaces the RPATH, but by then its
    length has moved everything that follows it in the file.
    """
    folders = _rpath_folders(list(linker_words))
    if not folders:
        return ["--build-id=none"]
    length = len(":".join(folders).encode(errors="surrogateescape"))
    up_to_a_multiple = -length % (_BYTES_PER_FOLDER * len(folders))
    padding = "/" * (up_to_a_multiple + _SPARE_BYTES)
    return ["--build-id=none", f"-rpath={padding}"]


def _rpath_folders(words: list[str]) -> set[str]:
    folders = set()
    for flag, word in pairwise(words):
        if flag in ("-rpath", "--rpath", "-R"):
            folders.add(word)
    for word in words:
        match = re.fullmatch(r"(?:--?rpath=|-R)(.+)", word)
        if match:
            folders.add(match[1])
    return folders
