"""Recipes: those that gpuwheel ships, and how one is applied."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from support.files import write_files
from support.fleet import MATRIX, package

from gpuwheel import cli
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import open_request
from gpuwheel.settings import recipes
from gpuwheel.settings.loader import load_settings

RECIPE = """
versions = ">=1,<2"
force-archs = true
environment.A = "recipe"
environment.B = "recipe"
"""


@pytest.mark.parametrize("path", sorted(recipes.FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_recipe_loads_and_has_versions_and_a_reason_for_each_line(path):
    recipe = recipes.find_recipe(canonicalize_name(path.stem))
    assert recipes.keys_in_effect(recipe, load_settings(None, recipe=recipe))
    assert {specifier.operator[0] for specifier in SpecifierSet(recipes.versions_of(recipe))} == {">", "<"}
    for before, key in re.findall(r"(?m)^(?=(.*)\n([\w.-]+) =)", recipe.text):
        assert before.startswith("# "), key
    guide = Path(__file__).parents[2] / "docs/guides/recipes.md"
    assert f"| {path.stem} |" in guide.read_text()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "FOLDER", write_files(tmp_path / "recipes", {"my-ops.toml": RECIPE}))
    monkeypatch.chdir(tmp_path)

    def read(settings="", *assignments, version="1.0"):
        """The settings, and what was said about them."""
        package(tmp_path, "My_Ops", version=version, files={"gpuwheel.toml": MATRIX + settings})
        said = []
        options = ProjectOptions(("My_Ops",), assignments=assignments)
        with open_request(options, CellOptions(), lambda event: said.append(event.text)) as request:
            return request.settings, said

    return read


def test_it_applies_by_name_and_says_so(read):
    settings, said = read()
    assert settings.force_archs
    assert settings.where("force_archs") == " (recipes/my-ops.toml:2, force-archs)"
    assert said == [
        "the recipe for my-ops sets force-archs, environment.A, environment.B (--set recipes=false turns it off)"
    ]


def test_it_loses_to_the_users_settings(read):
    settings, (said,) = read('environment.A = "mine"', "force-archs=false")
    assert not settings.force_archs
    assert {name: value.text for name, value in settings.environment.items()} == {"A": "mine", "B": "recipe"}
    assert "sets environment.B (" in said


def test_it_can_be_turned_off(read):
    for settings, said in (read("recipes = false"), read("", "recipes=false")):
        assert (settings.force_archs, said) == (False, [])


def test_it_is_only_for_its_versions(read):
    settings, said = read(version="2.0")
    assert (settings.force_archs, said) == (False, ["not using the recipe for my-ops>=1,<2, since this is 2.0"])


@pytest.mark.parametrize("source", ["my_ops==1.5", "http://127.0.0.1:9/my_ops-1.5.tar.gz"])
def test_a_remote_source_with_a_version_gets_it_without_being_fetched(read, source):
    settings, _ = read(f'source = "{source}"')
    assert settings.force_archs


@pytest.mark.compiler
def test_a_record_says_whether_it_applied_and_locked_follows_the_record(read, tmp_path):
    def build(*flags):
        words = ["build", "my-ops", f"--cache-dir={tmp_path / 'cache'}", "--json", *flags]
        (wheel,) = json.loads(CliRunner().invoke(cli.gpuwheel, words, catch_exceptions=False).stdout)["wheels"]
        return wheel["sha256"], json.loads(Path(wheel["record"]).read_text())["tools"].get("recipe")

    number = "len(os.environ.get('A', ''))"
    package(tmp_path, "my-ops", before="import os", number=number, files={"gpuwheel.toml": MATRIX})
    without, with_it = build("--set=recipes=false", "--out=without"), build("--out=with")
    assert (without[1], with_it[1]) == (None, ["recipes/my-ops.toml"])
    assert without[0] != with_it[0]
    assert (build("--locked=without"), build("--locked=with")) == (without, with_it)
