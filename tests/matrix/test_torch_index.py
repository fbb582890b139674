"""Builds that only PyTorch's index has, and an index of one's own that has more than the data."""

import pytest

INDEX = "torch-index = 'https://example.org/whl/{torch_build}'"
WIDE = "torch = [2.8, 2.11]; cuda = [12.8, 13.0]"


@pytest.mark.parametrize(
    ("text", "exists"),
    [
        ("torch = 2.15; rocm = '7.14'", True),
        ("torch = 2.13; python = 3.15", True),
        ("torch = 2.13; python = 3.15; platforms = 'win_amd64'", False),
        ("torch = 2.14; python = '3.15t'; platforms = 'win_amd64'", True),
        ("torch = '2.9.0'; cuda = 12.9; platforms = 'linux_aarch64'", False),
        ("torch = '2.9.1'; cuda = 12.9; platforms = 'linux_aarch64'", True),
        ("torch = 2.13; cuda = 12.9; platforms = 'linux_aarch64'", True),
    ],
)
def test_builds_that_pypi_does_not_show(plan, text, exists):
    assert bool(plan(text).cells) is exists


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("torch = 2.8; cuda = 13.0", "cu130"),
        ("torch = '2.8.0+cu130'", "cu130"),
        ("torch = 2.8; rocm = 7.1", "rocm7.1"),
        ("torch = 2.8; python = 3.14", "cu128"),
        ("torch = 2.8; platforms = 'linux_aarch64'", "cu128"),
    ],
)
def test_an_index_for_one_combination_overrules_the_data(plan, text, build):
    made = plan(f"{text}; {INDEX}", strict=True)
    assert [str(cell.torch_build) for cell in made.cells] == [build]
    assert made.warnings[0].endswith("trying `torch-index` for it")


@pytest.mark.parametrize("select", ["torch = 2.8, cuda = 13.0", "id = '*torch2.8-cu130*'"])
def test_in_a_matrix_an_override_selects_the_combination(plan, select):
    made = plan(f"{WIDE}; overrides = [{{ select = {{ {select} }}, {INDEX} }}]")
    assert (len(made.cells), made.skipped) == (4, ())


@pytest.mark.parametrize(
    "text",
    [
        f"{WIDE}; {INDEX}",
        f"{WIDE}; overrides = [{{ select.torch = 2.8, {INDEX} }}]",
        f"torch = 2.8; python = [3.12, 3.14]; {INDEX}",
        f"torch = 2.8; platforms = 'linux_x86_64 linux_aarch64'; {INDEX}",
    ],
)
def test_a_mirror_for_a_matrix_leaves_its_skips(plan, text):
    (skip,) = plan(text).skipped
    assert "set that in an override" in skip.reason


def test_no_index_helps_a_toolkit_that_cannot_be_used(plan):
    (skip,) = plan(f"torch = 1.12; python = 3.9; {INDEX}").skipped
    assert "CUDA 10.2 is too old" in skip.reason
