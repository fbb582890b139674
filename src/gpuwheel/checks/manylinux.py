"""Reads what each manylinux tag allows from auditwheel's policy file."""

import importlib.resources
import json
import re
from functools import cache
from typing import Any

from gpuwheel.core.versions import Release

_LOADER = re.compile(r"ld-linux[\w.-]*|ld64\.so\.\d|libc\.musl[\w.-]*|libc\.so")


@cache
def _policies() -> dict[Release, dict[str, Any]]:
    """Return auditwheel's policies by their glibc version."""
    file = importlib.resources.files("auditwheel") / "policy/manylinux-policy.json"
    policies = {}
    for policy in json.loads(file.read_bytes()):
        if policy["name"] != "linux":
            _, major, minor = policy["name"].split("_")
            policies[Release((int(major), int(minor)))] = policy
    return policies


def oldest_glibc(platform_tags: str) -> Release | None:
    """Return the oldest glibc on which a wheel with these platform tags can be installed."""
    found = []
    for minor in re.findall(r"manylinux_2_(\d{1,3})_", platform_tags):
        found.append(Release((2, int(minor))))
    for glibc, policy in _policies().items():
        if any(f"{alias}_" in platform_tags for alias in policy["aliases"]):
            found.append(glibc)
    return min(found, default=None)


def newest_allowed(glibc: Release, machine: str, family: str) -> Release | None:
    """Return the newest symbol version that the manylinux tag for `glibc` allows.

    `family` is GLIBC, GLIBCXX, CXXABI or GCC. A tag between two policies gets the laxer one.
    """
    if family == "GLIBC":
        return glibc
    for policy_glibc, policy in sorted(_policies().items()):
        by_family = policy["symbol_versions"].get(machine)
        if policy_glibc >= glibc and by_family:
            numbered = [text for text in by_family.get(family, ()) if text[0].isdigit()]
            return max(map(Release.parse, numbered), default=None)
    return None


def is_system_library(name: str) -> bool:
    """Whether a manylinux wheel may expect every system to have this library."""
    newest_policy = _policies()[max(_policies())]
    return name in newest_policy["lib_whitelist"] or bool(_LOADER.fullmatch(name))
