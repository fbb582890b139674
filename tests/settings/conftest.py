from pathlib import Path

import pytest

from gpuwheel.core.cell import CPU, Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.settings.loader import load_settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, name="gpuwheel.toml", **options):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(Path(name), **options)

    return load


@pytest.fixture
def cells():
    def cell(python, torch, kind, version, platform="linux_x86_64"):
        accelerator = Accelerator(kind, Release.parse(version)) if version else CPU
        return Cell(Python.parse(python), torch and Torch.parse(torch), accelerator, None, Platform(platform))

    return {
        "old": cell("3.10", "2.5.1", "cuda", "12.4"),
        "new": cell("3.14t", "2.9", "cuda", "13.0", "linux_aarch64"),
        "amd": cell("3.14", "nightly", "rocm", "7.1"),
        "cpu": cell("3.12", None, "cpu", None, "win_amd64"),
    }
