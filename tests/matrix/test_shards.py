import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import write_files
from support.projects import tiny

from gpuwheel.matrix.plan import make_plan
from gpuwheel.matrix.shards import Shard
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project

MATRIX = 'python = ["3.11", "3.12", "3.13"]\ntorch = ["2.9", "2.10", "2.11"]\ncuda = ["12.6", "12.8", "13.0"]\n'


def shards(text, count):
    with tempfile.TemporaryDirectory() as folder:
        matrix = load_settings(write_files(Path(folder), {"gpuwheel.toml": text}) / "gpuwheel.toml")
    cells = make_plan(matrix, Project()).cells
    return cells, [Shard(number, count).pick(cells, matrix) for number in range(1, count + 1)]


@settings(max_examples=25)
@given(
    st.integers(1, 20),
    st.sampled_from(["", 'platforms = ["linux_x86_64", "win_amd64"]\n', "cxx11-abi = [true, false]\n"]),
    st.sampled_from(["", 'overrides = [{ select = { cuda = "13" }, runs-on = "large" }]']),
)
def test_every_cell_is_in_one_shard_with_its_other_pythons(count, axis, override):
    cells, parts = shards(MATRIX + axis + override, count)
    assert Counter(cell for part in parts for cell in part) == Counter(cells)
    assert all(set(Counter(cell.axis_values[1:] for cell in part).values()) <= {3} for part in parts)


def test_equal_work_is_divided_evenly_and_by_toolkit():
    _, parts = shards(MATRIX + 'archs = "9.0"', 3)
    assert [{str(cell.cuda) for cell in part} for part in parts] == [{"12.6"}, {"12.8"}, {"13.0"}]
    assert sorted(map(len, shards(MATRIX + 'archs = "9.0"', 4)[1])) == [6, 6, 6, 9]


def test_more_architectures_count_as_more_work():
    heavy = 'overrides = [{ select = { cuda = "13" }, archs = "7.5 8.0 8.6 8.9 9.0" }]'
    _, parts = shards(f'cuda = ["12.4", "12.6", "12.8", "13.0"]\narchs = "9.0"\n{heavy}', 2)
    assert sorted(sorted(str(cell.cuda) for cell in part) for part in parts) == [["12.4", "12.6", "12.8"], ["13.0"]]


def test_torches_stay_together_where_they_share_work():
    _, parts = shards(MATRIX + 'reuse = "torch"', 9)
    assert list(map(len, parts)) == [9, 9, 9, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b", "", "-1/2"])
def test_a_shard_that_cannot_be(text):
    with pytest.raises(ValueError, match="from 1 to N"):
        Shard.parse(text)


def test_an_empty_shard_succeeds_and_an_empty_matrix_does_not(gpuwheel):
    tiny(gpuwheel.folder)
    assert gpuwheel("plan", "--shard=2/2", "--json").json["cells"] == []
    assert gpuwheel("build", "--shard=2/2", "--json").json["wheels"] == []
    assert gpuwheel("exec", "--shard=2/2", "--json", "--", "false").json == {"runs": []}
    tiny(gpuwheel.folder, "exclude = [{}]")
    assert "nothing to build" in gpuwheel("build", "--shard=2/2", status=2).stderr


@pytest.mark.compiler
@pytest.mark.slow
def test_one_shard_makes_the_sdist(gpuwheel):
    more = 'publish = [{ to = "pypi" }]\noverrides = [{ select = { python = "3.13" }, runs-on = "other" }]'
    tiny(gpuwheel.folder, more)
    built = [gpuwheel("build", "--python=3.12,3.13", f"--shard={number}/2", "--json").json for number in (1, 2)]
    assert [(len(each["wheels"]), bool(each["sdist"])) for each in built] == [(2, True), (2, False)]
