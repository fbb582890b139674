import pytest
from packaging.specifiers import SpecifierSet

from gpuwheel.core import compat
from gpuwheel.core.errors import UsageError
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project

NEXT_PYTHON = f"3.{compat.known_pythons()[-1].minor + 1}"


def ids(cells):
    return " ".join(cell.id.removesuffix("-linux_x86_64") for cell in cells)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch = [2.8, 2.11]", "cp312-torch2.8-cu128 cp312-torch2.11-cu130"),
        ("cuda = [12.8, 13.0]; python = [3.12, '3.14t']", "cp312-cu128 cp314t-cu128 cp312-cu130 cp314t-cu130"),
        ("torch = '2.5.1'", "cp312-torch2.5.1-cu124"),
        ("torch = '2.12.0'; python = '3.13t'", "cp313t-torch2.12.0-cu130"),
        ("torch = 'nightly'; cuda = 13.2", "cp312-torchnightly-cu132"),
        ("torch = '2.11.0.dev20260101'", "cp312-torch2.11.0.dev20260101-cu130"),
        ("torch = 2.11; rocm = 7.1", "cp312-torch2.11-rocm7.1"),
        ("torch = 2.11; cpu = true", "cp312-torch2.11-cu130 cp312-torch2.11-cpu"),
        ("torch = 2.11; cpu = true; cuda = []", "cp312-torch2.11-cpu"),
        (
            "torch = 2.8; cxx11-abi = [true, false]",
            "cp312-torch2.8-cu128-cxx11abitrue cp312-torch2.8-cu128-cxx11abifalse",
        ),
        ("cuda = 13.0; platforms = 'linux_aarch64 win_amd64'", "cp312-cu130-linux_aarch64 cp312-cu130-win_amd64"),
        ("torch = 1.12; cuda = 11.6; python = 3.7", "cp37-torch1.12-cu116"),
    ],
)
def test_axes_expand_to_cells(plan, text, expected):
    made = plan(text)
    assert (ids(made.cells), made.skipped) == (expected, ())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("torch = 2.8; python = 3.14", "torch 2.8 has no build for Python 3.14"),
        ("torch = 2.5; python = '3.13t'", "torch 2.5 has no build for Python 3.13t"),
        ("torch = 2.12; python = '3.13t'", "torch 2.12 has no build for Python 3.13t"),
        ("torch = 'nightly'; python = 3.9", "torch nightly has no build for Python 3.9"),
        ("torch = 2.5; python = 3.13; platforms = 'linux_aarch64'", "no build for Python 3.13 on linux_aarch64"),
        ("torch = 2.8; cuda = 13.0", "PyTorch never built torch 2.8 for CUDA 13.0 (only for 12.6, 12.8, 12.9)"),
        ("torch = 2.8; cuda = 13.0; torch-cuda = 'nearest'", "never built torch 2.8 for CUDA 13.0"),
        ("torch = '2.12.0'; cuda = 12.9", "never built torch 2.12.0 for CUDA 12.9"),
        ("torch = 'nightly'; cuda = 11.8", "never built torch nightly for CUDA 11.8"),
        ("torch = 2.8; platforms = 'linux_aarch64'", "for CUDA 12.8 on linux_aarch64 (only for 12.9)"),
        ("torch = 2.8; rocm = 7.1", "never built torch 2.8 for ROCm 7.1 (only for 6.3, 6.4)"),
        ("torch = 1.12; python = 3.9", "CUDA 10.2 is too old"),
        ("rocm = 7.1; platforms = 'win_amd64'", "ROCm wheels are built for linux_x86_64 only"),
        ("cuda = 13.0; cxx11-abi = false; platforms = 'win_amd64'", "the old C++ ABI exists only on Linux"),
        ("cuda = 13.0; exclude = [{ cuda = 12 }, { python = 3.12 }]", "it matches `exclude`"),
        ("cuda = 13.0; only = { cuda = 12 }", "it does not match `only`"),
    ],
)
def test_a_skip_has_its_reason(plan, text, reason):
    made = plan(text)
    (skip,) = made.skipped
    assert made.cells == ()
    assert reason in skip.reason


@pytest.mark.parametrize(
    ("specifier", "kept"), [(">=3.12.2", "3.12 3.13"), ("<3.13", "3.11 3.12"), ("==3.12.4", "3.12")]
)
def test_pythons_that_the_project_refuses_are_skipped(plan, specifier, kept):
    made = plan("cuda = 13.0; python = [3.11, 3.12, 3.13]", Project(requires_python=SpecifierSet(specifier)))
    assert [str(cell.python) for cell in made.cells] == kept.split()
    assert {skip.reason for skip in made.skipped} == {f"the project requires Python {specifier}"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch = 2.8", "cu128 12.8 cu128"),
        ("torch = 2.8; cuda = '12.8.1'", "cu128 12.8.1 cu128"),
        ("torch = 2.8; toolkit = 12.9", "cu128 12.9 cu128"),
        ("torch = 2.8; cuda = 12.4; torch-cuda = 'nearest'", "cu124 12.4 cu126"),
        ("torch = 2.5; cuda = 12.9; torch-cuda = 'nearest'", "cu129 12.9 cu124"),
        ("torch = 2.8; cuda = 12.9; torch-cuda = 12.6", "cu129 12.9 cu126"),
        ("torch = 2.6; rocm = 6.2", "rocm6.2 6.2 rocm6.2.4"),
        ("torch = 2.8; cuda = []; cpu = true; toolkit = 12.9", "cpu None cpu"),
        ("cuda = 13.0", "cu130 13.0 None"),
    ],
)
def test_label_toolkit_and_torch_build_are_three_values(plan, text, expected):
    (cell,) = plan(text).cells
    assert f"{cell.accelerator} {cell.toolkit} {cell.torch_build}" == expected


def test_an_override_may_give_one_python_other_tools(plan):
    made = plan("cuda = 12.8; python = '3.11 3.12 3.13'; overrides = [{ select.python = 3.12, toolkit = 12.6 }]")
    assert [(str(c.toolkit), c.targets.archs[-1].number) for c in made.cells] == [
        ("12.8", 120),
        ("12.6", 90),
        ("12.8", 120),
    ]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("torch = 2.99; python = 3.14", "torch 2.99 is newer than gpuwheel's data"),
        ("torch = '2.8.7'", "torch 2.8.7 is not in gpuwheel's data"),
        ("cuda = 19.0; archs = 30.0", "CUDA 19.0 is newer than gpuwheel's data"),
        ("torch = 'nightly'; cuda = 19.0; python = 3.14", "no build of torch nightly for CUDA 19.0; trying it"),
        (f"cuda = 13.0; python = {NEXT_PYTHON}", f"Python {NEXT_PYTHON} is newer than gpuwheel's data"),
        (f"torch = 2.99; python = {NEXT_PYTHON}", f"Python {NEXT_PYTHON} is newer than gpuwheel's data"),
    ],
)
def test_a_version_newer_than_the_data_is_tried_with_a_warning(plan, text, warning):
    made = plan(text, strict=True)
    assert len(made.cells) == 1
    assert warning in "\n".join(made.warnings)


@pytest.mark.parametrize(
    ("text", "archs"),
    [
        ("cuda = 12.6", ["7.5;8.0;8.6;9.0+PTX"]),
        ("cuda = 13.0", ["7.5;8.0;8.6;9.0;10.0;12.0+PTX"]),
        ("rocm = 7.1", ["gfx1100;gfx90a;gfx942"]),
        ("cuda = 13.0; rocm = 7.1; cpu = true; archs = ['9.0a+PTX', 'gfx942']", ["9.0a+PTX", "gfx942", ""]),
    ],
)
def test_a_cell_takes_its_vendors_architectures_or_its_toolkits_default(plan, text, archs):
    assert [str(cell.targets) for cell in plan(text).cells] == archs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is nothing to build"),
        ("cuda = 12.6; archs = 12.0", r"^CUDA 12.6 cannot compile for sm_120 \(gpuwheel.toml:2, archs\)$"),
        ("cuda = 12.8; archs = '10.0f'", "cannot compile for sm_100f"),
        ("cuda = 13.0; archs = 'compute_70'", "cannot compile for sm_70"),
        ("cuda = 13.0; archs = 9.9", "cannot compile for sm_99"),
        ("cuda = 13.0; archs = 'gfx942'", "no architecture is for CUDA 13.0"),
        ("rocm = 7.1; archs = 9.0", "no architecture is for ROCm 7.1"),
        ("cuda = 12.8; toolkit = 13.0", r"the label has CUDA 12.8 \(gpuwheel.toml:2, toolkit\)"),
        ("torch = 2.11; torch-cuda = 12.8", r"torch has CUDA 12.8 \(gpuwheel.toml:2, torch-cuda\)"),
        ("cuda = [12.8, 13.0]; expect-cells = 3", r"has 2 cells, not 3 \(gpuwheel.toml:2, expect-cells\)"),
        (
            "python = '>=3.7'; torch = '>=1'; cuda = '>=11'; cxx11-abi = [true, false]; "
            f"rocm = {[f'7.{n}' for n in range(200)]}",
            "the limit is 50,000",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_work_fails_at_plan_time(plan, text, message):
    with pytest.raises(UsageError, match=message):
        plan(text)


@pytest.mark.parametrize(("arch", "select"), [("12.0", "<12.8"), ("7.0", ">12.9")])
def test_the_override_that_an_error_suggests_mends_it(plan, arch, select):
    text = f"python = 3.12; platforms = 'linux_x86_64'; cuda = [12.6, 13.0]; archs = [8.0, {arch}]"
    with pytest.raises(UsageError) as caught:
        plan(text)
    override = caught.value.problems[0].fix.partition("\n")[2]
    assert select in override
    assert sorted(len(cell.targets.archs) for cell in plan(f"{text}\n{override}").cells) == [1, 2]


def test_a_project_that_builds_against_torch_needs_the_axis(plan):
    with pytest.raises(UsageError, match="do not say which"):
        plan("cuda = 13.0", Project(needs_torch=True))


def test_an_axis_value_without_a_cell_warns_and_fails_under_strict(plan):
    text = "torch = 2.8; cuda = [12.8, 13.0]"
    (warning,) = plan(text).warnings
    assert warning.startswith("CUDA 13.0 yields no cell: PyTorch never built")
    with pytest.raises(UsageError, match=r"CUDA 13\.0 yields no cell"):
        plan(text, strict=True)


def test_an_axis_value_that_the_settings_rule_out_is_no_gap(plan):
    assert plan("torch = 2.8; cuda = [12.8, 13.0]; exclude = { cuda = 13 }", strict=True).warnings == ()


def test_only_picks_from_the_finished_matrix(plan):
    made = plan("cuda = [12.6, 12.8, 13.0]; expect-cells = 3", only=["*CU126*", "*-cu130-*"], strict=True)
    assert ids(made.cells) == "cp312-cu126 cp312-cu130"
    assert [skip.reason for skip in made.skipped] == ["it does not match --only"]


def test_only_that_matches_nothing_shows_an_id(plan):
    with pytest.raises(UsageError, match="--only cu130 matches no cell") as caught:
        plan("cuda = 13.0", only=["cu130"])
    assert "cp312-cu130-linux_x86_64" in caught.value.fix


def test_a_torch_with_its_label_is_that_one_build(tmp_path):
    (file := tmp_path / "gpuwheel.toml").write_text(
        'python = 3.12\ncuda = 12.8\ntorch = ["2.8.0+CU126", "torch==2.8.0+cpu", "2.8.0", "2.8.0+cu128"]'
    )
    cells = make_plan(load_settings(file), Project()).cells
    assert [cell.id.split("-", 1)[1].rpartition("-")[0] for cell in cells] == [
        "torch2.8.0-cu126",
        "torch2.8.0-cpu",
        "torch2.8.0-cu128",
    ]
