"""Takes out of device code the names that would keep equal code from being equal.

Both changes are made in every build, cached or not, so that all builds agree.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

_ARCH_NAMESPACE = re.compile(rb"namespace\s+((THRUST|CUB)_\d+_SM_)(\d+(?:_\d+)*)")
_NUMBERED = re.compile(
    rb"(\$str|__unnamed_)(?<![\w$]\$str)(?<![\w$]__unnamed_)(?:\$?\d+)?(?![\w$])"
)


def hide_arch_list(text: bytes) -> tuple[bytes, dict[str, str]]:
    """Thrust and CUB, which torch includes, name a namespace after all the architectures of the call.

    cicc gets a name without the list, so that its input stays the same when an architecture is added.
    Returns the real name for each such name, to be put back into what cicc writes.
    """
    hidden = {}
    for start, _, archs in set(_ARCH_NAMESPACE.findall(text)):
        for real in set(re.findall(re.escape(start + archs) + rb"\w*", text)):
            hidden[real.replace(start + archs, start + b"ANY").decode()] = real.decode()
        text = text.replace(start + archs, start + b"ANY")
    return text, hidden


def show_arch_list(output: bytes, hidden: Mapping[str, str]) -> bytes:
    for stand_in, real in hidden.items():
        output = output.replace(
            f"{len(stand_in)}{stand_in}".encode(), f"{len(real)}{real}".encode()
        )  # mangled
        output = output.replace(stand_in.encode(), real.encode())
    return output


def renumber_strings(ptx: bytes) -> bytes:
    """cicc numbers string constants before it drops dead functions, so unused code in a header shifts them."""
    counters: dict[bytes, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
    names: dict[bytes, bytes] = {}

    def rename(match: re.Match[bytes]) -> bytes:
        if match[0] not in names:
            names[match[0]] = b"%s%d" % (
                b"$str$" if match[1] == b"$str" else match[1],
                next(counters[match[1]]),
            )
        return names[match[0]]

    return _NUMBERED.sub(rename, ptx) if b"$str" in ptx or b"__unnamed_" in ptx else ptx
