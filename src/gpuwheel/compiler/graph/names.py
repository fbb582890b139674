"""Normalises the generated names that would make equal device code look different.

Both changes are made in every build, cached or not, so that all builds agree.
"""

import re
from collections import Counter
from collections.abc import Mapping

_ARCH_NAMESPACE = re.compile(rb"namespace\s+((THRUST|CUB)_\d+_SM_)(\d+(?:_\d+)*)")
_NUMBERED = re.compile(
    rb"(\$str|__unnamed_)(?<![\w$]\$str)(?<![\w$]__unnamed_)(?:\$?\d+)?(?![\w$])"
)


def hide_arch_list(text: bytes) -> tuple[bytes, dict[str, str]]:
    """Take the list of architectures out of the names of Thrust's and CUB's namespaces.

    These libraries, which torch includes, name a namespace after all the architectures of the
    call. Without the list, cicc's input stays the same when an architecture is added. Return the
    new text, and the real name for each changed name, which `show_arch_list` puts back.
    """
    real_names = {}
    for prefix, _, archs in set(_ARCH_NAMESPACE.findall(text)):
        with_list, without_list = prefix + archs, prefix + b"ANY"
        for real in set(re.findall(re.escape(with_list) + rb"\w*", text)):
            real_names[real.replace(with_list, without_list).decode()] = real.decode()
        text = text.replace(with_list, without_list)
    return text, real_names


def show_arch_list(output: bytes, real_names: Mapping[str, str]) -> bytes:
    """Put the names that `hide_arch_list` changed back into a file that cicc wrote."""
    for changed, real in real_names.items():
        output = output.replace(_mangled(changed), _mangled(real))
        output = output.replace(changed.encode(), real.encode())
    return output


def _mangled(name: str) -> bytes:
    return f"{len(name)}{name}".encode()


def renumber_strings(ptx: bytes) -> bytes:
    """Number the string constants in the order in which they appear.

    cicc numbers them before it drops dead functions, so unused code in a header would shift them.
    """
    if b"$str" not in ptx and b"__unnamed_" not in ptx:
        return ptx
    counts: Counter[bytes] = Counter()
    new_names: dict[bytes, bytes] = {}

    def rename(match: re.Match[bytes]) -> bytes:
        name, kind = match[0], match[1]
        if name not in new_names:
            counts[kind] += 1
            prefix = b"$str$" if kind == b"$str" else kind
            new_names[name] = b"%s%d" % (prefix, counts[kind])
        return new_names[name]

    return _NUMBERED.sub(rename, ptx)
