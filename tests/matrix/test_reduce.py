import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.matrix.reduce import cover
from gpuwheel.sources.project import Project

PYTHONS = "cuda = 12.8; python = '3.13 3.11 3.12 3.14t'"
BOTH = "cuda = 12.8; abi3 = true; stable-abi = true; torch = '2.8 2.9'; python = '3.9 3.10 3.13 3.14'"


def builds(made):
    """Each cell's Python and torch, followed by those that it also serves."""
    rows = ((cell.python, *cell.also_pythons, cell.torch, *cell.also_torches) for cell in made.cells)
    return sorted(" ".join(map(str, filter(None, row))) for row in rows)


def values(cells):
    return {value for cell in cells for value in cell.axis_values}


@pytest.mark.parametrize(
    ("text", "project", "expected"),
    [
        (f"{PYTHONS}; abi3 = true", None, ["3.11 3.12 3.13", "3.14t"]),
        (f"{PYTHONS}; abi3 = 3.12", None, ["3.11", "3.12 3.13", "3.14t"]),
        (PYTHONS, Project(abi3=Python(12)), ["3.11", "3.12 3.13", "3.14t"]),
        (f"{PYTHONS}; abi3 = false", Project(abi3=True), ["3.11", "3.12", "3.13", "3.14t"]),
        ("abi3 = true; torch = '2.8 2.9'; python = '3.9 3.10'", None, ["3.10 2.9", "3.9 3.10 2.8"]),
        ("stable-abi = true; torch = '2.11 2.9 2.10'; cuda = 12.8", None, ["3.12 2.9 2.10 2.11"]),
        ("stable-abi = true; torch = '2.9 2.10 2.11'", None, ["3.12 2.11", "3.12 2.9 2.10"]),
        ("stable-abi = true; cuda = 12.8", None, ["3.12"]),
        (BOTH, None, ["3.9 3.10 3.13 3.14 2.8 2.9"]),
        (f"{BOTH}; exclude = {{ torch = 2.8, python = '<3.13' }}", None, ["3.10 2.9", "3.13 3.14 2.8 2.9"]),
    ],
)
def test_a_stable_abi_is_built_once_on_the_oldest(plan, text, project, expected):
    assert builds(plan(text, project)) == expected


def test_a_collapsed_cell_names_the_wheel_that_serves_it(plan):
    assert {skip.reason for skip in plan(f"{BOTH}; exclude = {{ python = 3.9 }}").skipped} >= {
        "stable ABI: the wheel for torch 2.8 serves it",
        "abi3 and stable ABI: the wheel for Python 3.10 and torch 2.8 serves it",
    }
    assert {skip.reason for skip in plan(f"{PYTHONS}; abi3 = true").skipped} == {
        "abi3: the wheel for Python 3.11 serves it"
    }


@pytest.mark.parametrize(
    "text",
    [
        "abi3 = true; cuda = ['12.8.0', '12.8.1']",
        "stable-abi = true; torch = '2.9 2.10'; overrides = [{ select.torch = 2.10, archs = 9.0 }]",
    ],
)
def test_collapsing_never_drops_a_toolkit_or_an_architecture_unnoticed(plan, text):
    with pytest.raises(UsageError, match="would get the same file name"):
        plan(text)


def test_cover_keeps_every_value_of_a_real_matrix_in_as_many_cells_as_its_longest_axis(plan):
    text = "python = '>=3.10,<3.15'; torch = '>=2.8,<2.12'; cuda = '12.6 12.8 13.0'; cpu = true"
    whole, reduced = plan(text), plan(f"{text}; reduce = 'cover'; expect-cells = 5")
    assert values(reduced.cells) == values(whole.cells)
    assert len(reduced.cells) + len(reduced.skipped) == len(whole.cells) + len(whole.skipped)


@given(st.sets(st.tuples(*[st.integers(0, 3)] * 3), max_size=9))
def test_cover_finds_the_fewest_cells(points):
    cells = [
        Cell(Python(p), Torch(False, Release((2, t))), Accelerator("cuda", Release((12, c))), None, Platform.WIN_AMD64)
        for p, t, c in sorted(points)
    ]
    skipped = []
    kept = cover(cells, skipped)
    assert values(kept) == values(cells)
    assert {*kept} ^ {skip.cell for skip in skipped} == {*cells}
    assert not kept or all(values(fewer) != values(cells) for fewer in itertools.combinations(cells, len(kept) - 1))
