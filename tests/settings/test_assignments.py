"""--set KEY=VALUE."""

import pytest

from gpuwheel.core.errors import UsageError
from gpuwheel.pipeline.options import ProjectOptions
from gpuwheel.settings.file import SettingsFile


def loaded(*assignments, text="", **flags):
    return ProjectOptions(assignments=assignments, **flags).load(SettingsFile("f.toml", text, False))


@pytest.mark.parametrize(
    ("assignments", "text"),
    [
        (["force-archs=true"], "force-archs = true"),
        ([" Force_Archs = True "], "force-archs = true"),
        (["python=3.10"], 'python = "3.10"'),
        (["python=[3.10, 3.12]"], 'python = ["3.10", "3.12"]'),
        (["torch=>=2.10,<2.12"], 'torch = ["2.10", "2.11"]'),
        (["gcc=12", "gcc=13"], "gcc = 13"),
        (['cuda-libraries=["nccl>=2.28", "cudnn"]'], 'cuda-libraries = ["nccl>=2.28", "cudnn"]'),
        (["build-requires=[numpy<2,cython]"], 'build-requires = ["numpy<2", "cython"]'),
        (["build-requires=numpy>=1,<2"], 'build-requires = ["numpy>=1,<2"]'),
        (["local-version="], 'local-version = ""'),
        (['local-version=""'], 'local-version = ""'),
        (["local-version={accelerator}"], 'local-version = "{accelerator}"'),
        (["before-build=[ -f a ] || touch a # b"], 'before-build = "[ -f a ] || touch a # b"'),
        (["before-build=[ -d a ]"], 'before-build = "[ -d a ]"'),
        (["environment.A=0x10", 'environment.b = "c d"'], 'environment = { A = "0x10", b = "c d" }'),
        (["environment.A=[1]", 'environment.B="c" "d"'], """environment = { A = "[1]", B = '"c" "d"' }"""),
        (["environment={ A = 1 }"], "environment.A = 1"),
        (["config-settings.cmake.define.X=ON"], 'config-settings."cmake.define.X" = "ON"'),
        (['config-settings."cmake.args"=-DA=1'], 'config-settings."cmake.args" = "-DA=1"'),
        (["publish.to=index", "publish.url=site"], 'publish = [{ to = "index", url = "site" }]'),
    ],
)
def test_it_means_what_the_file_would(assignments, text):
    assigned, written = loaded(*assignments), loaded(text=text)
    assert assigned.places.keys() == written.places.keys()
    for attribute in written.places:
        assert getattr(assigned, attribute) == getattr(written, attribute)


def test_it_adds_to_a_table_and_loses_only_to_a_flag_of_its_own():
    settings = loaded("environment.B=set", "environment.C=set", text="environment = { A = 1, B = 2 }", env=("C=env",))
    assert {name: value.text for name, value in settings.environment.items()} == {"A": "1", "B": "set", "C": "env"}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("force-archs", "--set takes KEY=VALUE"),
        ("=1", "--set takes KEY=VALUE"),
        ("arch=9.0", r"did you mean 'archs'\? \(--set\)"),
        ("gcc=new", r"expected a whole number, not 'new' \(--set\)"),
        ("gcc.major=13", "expected a whole number, not a table"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        loaded(assignment)
