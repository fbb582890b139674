"""The generated reference and the schema match the settings model."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.selector import AXES
from gpuwheel.sources.project import Project

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
SCHEMA = json.loads((ROOT / "docs/gpuwheel.schema.json").read_text(encoding="utf-8"))
EXAMPLES = sorted(ROOT.glob("examples/*/pyproject.toml"))


def complaints(settings):
    return [error.message for error in Draft202012Validator(SCHEMA).iter_errors(settings)]


def test_the_reference_and_the_schema_match_the_model():
    for path, text in runpy.run_path(ROOT / "scripts/write_reference.py")["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_the_schema_is_a_valid_schema():
    assert not list(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(SCHEMA))


@pytest.mark.parametrize("project", EXAMPLES, ids=lambda path: path.parent.name)
def test_the_examples_fit_the_schema(project):
    document = tomllib.loads(find_settings_file(project.parent).read_text(encoding="utf-8"))
    assert complaints(document.get("tool", {}).get("gpuwheel", document)) == []


def test_the_sample_on_the_page_fits_the_schema_and_plans(tmp_path):
    sample = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "gpuwheel.toml").write_text(sample)
    assert complaints(tomllib.loads(sample)) == []
    assert len(make_plan(load_settings(tmp_path / "gpuwheel.toml"), Project()).cells) == 10


def test_the_page_names_every_axis_of_a_selector():
    section = PAGE.partition("## Selectors")[2].partition("\n## ")[0]
    assert [axis for axis in AXES if f"`{axis}`" not in section] == []


@pytest.mark.parametrize(
    "text",
    [
        "pyton = '3.12'",
        "cpu = 3",
        "reduce = 'most'",
        "exclude = [{ gpu = 'H100' }]",
        "overrides = [{ archs = '9.0' }]",
        "overrides = [{ select = {}, python = '3.12' }]",
        "profiles.a.profiles.b = {}",
    ],
)
def test_the_schema_refuses(text):
    assert complaints(tomllib.loads(text))
