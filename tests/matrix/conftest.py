from pathlib import Path

import pytest

from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """Reads settings in which `; ` ends a line, for Python 3.12 on Linux x86-64 unless they say otherwise."""
    monkeypatch.chdir(tmp_path)

    def settings_of(text):
        lines = text.split("; ")
        for key, value in ("python", "3.12"), ("platforms", "linux_x86_64"):
            if not any(line.startswith(f"{key} =") for line in lines):
                lines.append(f"{key} = '{value}'")
        Path("gpuwheel.toml").write_text("\n".join(lines))
        return load_settings(Path("gpuwheel.toml"))

    return settings_of


@pytest.fixture
def plan(settings_of):
    return lambda text, project=None, **options: make_plan(settings_of(text), project or Project(), **options)
