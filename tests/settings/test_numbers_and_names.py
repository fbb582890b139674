"""A bad number names its key and file, and a name means the same however its accents are typed."""

import unicodedata

import pytest

from gpuwheel.ci_service import CiEvent
from gpuwheel.core.errors import SettingsError

SUITE = '[[suites]]\nname = "a"\ncommand = "true"\nreference = "r"\n'
INDEX = '[[publish]]\nto = "index"\nurl = "site"\n'
NEVER_VALID = ["-1", '"-1s"', '""', '"many"', '"1e"', "nan", "inf", "true", "[]", "2026-01-01"]
COMPOSED = "précision 한"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


@pytest.mark.parametrize(
    ("start", "key", "also_bad"),
    [
        ("", "gcc", ["1.5", "9" * 30]),
        ("", "expect-cells", ["1.5"]),
        (SUITE, "suites[0].timeout", ["0", '"0s"', '"0h0m"', '"5h45"']),
        (SUITE + "max-parallel = 2\n", "suites[0].timeout", ['"0s"']),
        (SUITE, "suites[0].max-parallel", ["0"]),
        (SUITE, "suites[0].rtol", ["1e999"]),
        (SUITE, "suites[0].atol", ["-1e-5"]),
        (INDEX, "publish[0].keep-nightlies", ["0"]),
        ("[ci]\n", "ci.timeout", ['"0s"', '"121h"']),
        ("[ci]\n", "ci.test-timeout", ['"0s"']),
        ("[ci]\n", "ci.follow-ups", ["11"]),
        ("[ci]\n", "ci.max-jobs", ["0"]),
        ("[ci]\n", "ci.cache-size", ['"0G"', "4"]),
    ],
)
def test_a_bad_number_names_its_key_and_line(load, start, key, also_bad):
    line = start.count("\n") + 1
    for value in (*NEVER_VALID, *also_bad):
        with pytest.raises(SettingsError) as caught:
            load(f"{start}{key.rpartition('.')[2]} = {value}")
        assert caught.value.message.endswith(f"(gpuwheel.toml:{line}, {key})")


@pytest.mark.parametrize("size", ["4G", "4g", "4 GB", "4GiB"])
def test_a_size_is_spelt_as_for_the_flag(load, size):
    assert load(f'ci.cache-size = "{size}"').ci.cache_size == "4G"


@pytest.mark.parametrize("written", [COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("typed", [COMPOSED, DECOMPOSED])
def test_names_are_composed(load, written, typed):
    text = f"""
        [profiles."{written}"]
        runs-on = "{written}"
        ci = {{ pull-request-profile = "{written}", environment = "{written}" }}
        suites = [{{ name = "{written}", command = "true" }}]
        publish = [{{ to = "github", when = {{ branch = "{written}" }} }}]
    """
    settings = load(text, profile=typed)
    names = (settings.suites[0].name, settings.ci.pull_request_profile, settings.ci.environment)
    assert {*names, *settings.runs_on, *settings.profiles} == {COMPOSED}
    assert settings.publish[0].is_due(CiEvent("push", f"refs/heads/{typed}"), unattended=True)


def test_two_spellings_are_one_name(load):
    for table in ('[[suites]]\ncommand = "true"\nname = "{}"\n', '[profiles."{}"]\n'):
        with pytest.raises(SettingsError, match="used twice"):
            load(table.format(COMPOSED) + table.format(DECOMPOSED))


@pytest.mark.parametrize("name", ["परीक्षण", "ทดสอบที่หนึ่ง"])
def test_a_suite_name_may_have_marks_that_do_not_compose(load, name):
    assert load(f'[[suites]]\nname = "{name}"\ncommand = "true"').suites[0].name == name
