"""Its module needs the CUDA runtime, and a DLL of its own."""

from __future__ import annotations

from tiny._native import about

__all__ = ["about"]
