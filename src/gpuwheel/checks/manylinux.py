"""What each manylinux tag allows, from auditwheel's policy file."""

import importlib.resources
import json
import re
from functools import cache
from typing import Any

from gpuwheel.core.versions import Release

_LOADER = re.compile(r"ld-linux[\w.-]*|ld64\.so\.\d|libc\.musl[\w.-]*|libc\.so")


@cache
def _policies() -> dict[Release, dict[str, Any]]:
    policies = json.loads(
        (importlib.resources.files("auditwheel") / "policy/manylinux-policy.json").read_bytes()
    )
    return {
        Release(tuple(map(int, p["name"].split("_")[1:]))): p
        for p in policies
        if p["name"] != "linux"
    }


def oldest_glibc(platform_tags: str) -> Release | None:
    """The oldest that a wheel with these tags is installed on."""
    found = [
        Release((2, int(minor))) for minor in re.findall(r"manylinux_2_(\d{1,3})_", platform_tags)
    ]
    found += [
        glibc
        for glibc, p in _policies().items()
        if any(f"{alias}_" in platform_tags for alias in p["aliases"])
    ]
    return min(found, default=None)


def newest_allowed(glibc: Release, machine: str, family: str) -> Release | None:
    """Of GLIBC, GLIBCXX, CXXABI or GCC. A tag between two policies gets the laxer one."""
    if family == "GLIBC":
        return glibc
    later = (
        p["symbol_versions"].get(machine)
        for other, p in sorted(_policies().items())
        if other >= glibc
    )
    versions: dict[str, list[str]] = next((versions for versions in later if versions), {})
    return max(
        (Release.parse(text) for text in versions.get(family, ()) if text[0].isdigit()),
        default=None,
    )


def is_system_library(name: str) -> bool:
    return name in _policies()[max(_policies())]["lib_whitelist"] or bool(_LOADER.fullmatch(name))
