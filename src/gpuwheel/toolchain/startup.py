"""Runs at the start of every Python in a build environment, as far back as 3.8. See venv.py."""

from __future__ import annotations

import sys
import sysconfig


class _StubLoader:
    """Loads the stubs of NVIDIA's libraries just before torch does.

    The dynamic loader then takes them by name. Nothing is put on a search path, so neither the linker
    nor auditwheel can find a stub, and torch cannot pick up the machine's own CUDA.
    """

    def __init__(self, stubs: list[str]) -> None:
        self._stubs = stubs

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            import ctypes

            while self._stubs:
                ctypes.CDLL(self._stubs.pop())


def start(config_vars: dict[str, str], stubs: list[str]) -> None:
    sysconfig.get_config_vars().update(config_vars)
    if stubs:
        sys.meta_path.insert(0, _StubLoader(stubs))
