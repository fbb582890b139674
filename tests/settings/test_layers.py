import pytest

from gpuwheel.core.errors import SettingsError

LAYERS = """
archs = "7.5"
environment = { A = "top", B = "top" }
expect-cells = 4
[[overrides]]
select = { cuda = true }
archs = "8.0"
environment = { B = "first" }
[[overrides]]
select = { cuda = ">=13" }
archs = "8.6"
[profiles.pr]
archs = "8.9"
[[profiles.pr.overrides]]
select = { cuda = "12" }
archs = "9.0"
[profiles.small]
python = "3.12"
[profiles.counted]
python = "3.12"
expect-cells = 2
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["7.5", "8.0", "8.6"]),
        ({"profile": "pr"}, ["8.9", "9.0", "8.6"]),
        ({"profile": "pr", "flags": [("--arch", "archs", ["12.0"])]}, ["12.0"] * 3),
    ],
)
def test_later_layers_win(load, cells, options, expected):
    settings = load(LAYERS, **options)
    assert [str(settings.for_cell(cells[name]).archs) for name in ("cpu", "old", "new")] == expected


def test_tables_merge_by_key_and_no_cell_sees_another_cells_values(load, cells):
    settings = load(LAYERS, flags=[("--env", "environment", {"C": "flag"})])
    seen = [{k: v.text for k, v in settings.for_cell(cells[name]).environment.items()} for name in ("old", "cpu")]
    assert seen == [{"A": "top", "B": "first", "C": "flag"}, {"A": "top", "B": "top", "C": "flag"}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"profile": "pr"}, 4),
        ({"profile": "small"}, None),
        ({"profile": "counted"}, 2),
        ({"flags": [("--arch", "archs", ["9.0"])]}, 4),
        ({"flags": [("--cuda", "cuda", ["13.0"])]}, None),
    ],
)
def test_a_layer_that_changes_the_matrix_lifts_expect_cells(load, options, expected):
    assert load(LAYERS, **options).expect_cells == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": "smal"}, "unknown profile 'smal'; did you mean 'small'"),
        ({"flags": [("--cuda", "cuda", ["twelve"])]}, r"not a CUDA version .* \(--cuda\)"),
    ],
)
def test_a_bad_profile_or_flag_is_named(load, options, message):
    with pytest.raises(SettingsError, match=message):
        load(LAYERS, **options)


def test_cells_with_the_same_overrides_share_one_merge(load, cells):
    settings = load(LAYERS, flags=[("--arch", "archs", ["9.0"])])
    assert settings.for_cell(cells["amd"]) is settings.for_cell(cells["cpu"])
