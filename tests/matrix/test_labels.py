import pytest
from packaging.version import Version

from gpuwheel.core.errors import UsageError
from gpuwheel.matrix.labels import render_build_number, render_label
from gpuwheel.settings.template import cell_values


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("torch = 2.11", "cu130torch2.11"),
        ("torch = '2.5.1'; cxx11-abi = true", "cu124torch2.5.1cxx11abitrue"),
        ("torch = 2.11; stable-abi = true", "cu130"),
        ("torch = 2.11; rocm = 7.1", "rocm7.1torch2.11"),
        ("cpu = true", "cpu"),
        ("cuda = 12.8; local-version = ''", ""),
        ("cuda = 12.8; local-version = '+CUDA_{cuda}--pt{torch}-'", "cuda.12.8.pt"),
        ("cuda = 13.0; local-version = '{commit}.{cuda}.00.0a'", "12345.13.0.0.0a"),
    ],
)
def test_a_label_is_in_the_normal_form_of_a_version(plan, settings_of, text, label):
    (cell,) = plan(text).cells
    assert render_label(cell, settings_of(text), cell_values(cell) | {"commit": "0012345"}) == label
    assert not label or Version(f"1+{label}").local == label


def test_a_build_number_tells_cells_apart_too(plan, settings_of):
    text = "cuda = [12.8, 13.0]; local-version = ''; build-number = '1{accelerator}'"
    numbers = [render_build_number(cell, settings_of(text), cell_values(cell)) for cell in plan(text).cells]
    assert numbers == ["1cu128", "1cu130"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cuda = 13.0; local-version = 'a b'", r"cannot be part of a version \(gpuwheel.toml:2"),
        ("cuda = 13.0; build-number = 'one'", r"not a build number \(gpuwheel.toml:2"),
        ("torch = [2.9, 2.10]; local-version = '{accelerator}'", r"same file name \(gpuwheel.toml:2"),
        ("cuda = ['12.8', '12.8.1']", "same file name"),
    ],
)
def test_a_bad_or_ambiguous_name_fails_at_plan_time(plan, text, message):
    with pytest.raises(UsageError, match=message):
        plan(text)


def test_cells_without_a_label_are_not_told_to_take_one(plan):
    with pytest.raises(UsageError) as caught:  # A recipe may have removed it, for a reason.
        plan("torch = [2.9, 2.10]; local-version = ''")
    assert caught.value.problems[0].fix.startswith("Without a label, only one of them can be built")


def test_cells_with_one_name_may_be_built_one_at_a_time(plan):
    assert len(plan("cuda = [12.8, 13.0]; local-version = ''", only=["*cu130*"]).cells) == 1
