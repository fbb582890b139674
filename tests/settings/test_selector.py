import pytest

from gpuwheel.core.errors import SettingsError
from gpuwheel.matrix.plan import make_plan
from gpuwheel.sources.project import Project


@pytest.mark.parametrize(
    ("selector", "picked"),
    [
        ("", "old new amd cpu"),
        ("python = 3.10", "old"),
        ("python = '3.14'", "amd"),
        ("python = ['cp310', '3.14t']", "old new"),
        ("python = '>=3.14'", "new amd"),
        ("python = '*t'", "new"),
        ("python = 'cp314*'", "new amd"),
        ("python = '3.12.*'", "cpu"),
        ("python = []", ""),
        ("torch = 2.5", "old"),
        ("torch = '2.5.0'", ""),
        ("torch = '2.9.1'", "new"),
        ("torch = '2.9.*'", "new"),
        ("torch = '>=2.9'", "new amd"),
        ("torch = '<=2.5'", "old"),
        ("torch = 'nightly'", "amd"),
        ("torch = false", "cpu"),
        ("torch = '2.5.1+cu124'", "old"),
        ("torch = '2.5.1+cu121'", ""),
        ("torch = '>=2.5+cu1*'", "old new"),
        ("torch = 'nightly+rocm7.1'", "amd"),
        ("torch = 'nightly+cu130'", ""),
        ("torch = 'torch==2.5.1, 2.9'", "old new"),
        ("torch = '==2.9.*,!=2.9.0'", "new"),
        ("cuda = 12", "old"),
        ("cuda = 'cu130'", "new"),
        ("cuda = 'cu12*'", "old"),
        ("cuda = '12.4.1'", "old"),
        ("cuda = '<13'", "old"),
        ("cuda = '!=12.4'", "new"),
        ("cuda = '*'", "old new"),
        ("cuda = false", "amd cpu"),
        ("rocm = true", "amd"),
        ("rocm = 7.1", "amd"),
        ("cpu = true", "cpu"),
        ("accelerator = ['cu124', 'rocm7.1']", "old amd"),
        ("accelerator = 'cuda'", "old new"),
        ("cxx11_abi = false", "old"),
        ("platform = 'linux_*'", "old new amd"),
        ("platforms = 'win-amd64'", "cpu"),
        ("id = 'cp312-cpu-win_amd64'", "cpu"),
        ("id = '*-torch2.*'", "old new"),
        ("cuda = true, python = '>=3.12'", "new"),
    ],
)
def test_a_selector_picks(load, cells, selector, picked):
    (read,) = load(f"only = {{ {selector} }}").only
    assert [name for name, cell in cells.items() if read.matches(cell)] == picked.split()


@pytest.mark.parametrize(
    ("axes", "selector", "is_picked"),
    [
        ("cuda = '12.8.1'", "cuda = '12.8'", True),
        ("cuda = '12.8.1'", "cuda = '12.8.1'", True),
        ("cuda = '12.8.1'", "cuda = '12.8.0'", False),
        ("cuda = '12.8.1'", "cuda = '>=12.8.1'", True),
        ("cuda = '12.8.1'", "cuda = '<12.8.1'", False),
        ("cuda = '12.8.1'", "cuda = '12.8.[12]'", True),
        ("cuda = '12.8'", "cuda = '==12.8.1'", True),
        ("cuda = '12.8'\ntoolkit = '12.9.1'", "cuda = '12.9'", False),
        ("rocm = '6.2.4'", "rocm = '>6.2.0'", True),
        ("rocm = '6.2.4'", "rocm = '6.2.1'", False),
        ("torch = '2.6.0+rocm6.2.4'", "torch = '2.6.0+rocm6.2'", True),
        ("torch = '2.11.0.dev20260101'", "torch = '2.11'", True),
        ("torch = '2.11.0.dev20260101'", "torch = '2.11.0'", False),
        ("torch = '2.8'\ncuda = '12.4'\ntorch-cuda = 'nearest'", "torch = '2.8+cu126'", True),
        ("torch = '2.8'\ncuda = '12.6'\ntorch-cuda = '12.8'", "torch = '2.8+cu126'", False),
    ],
)
def test_patches_and_builds_are_told_apart(load, axes, selector, is_picked):
    start = f"python = '3.12'\nplatforms = 'linux_x86_64'\n{axes}\n"
    assert bool(make_plan(load(f"{start}only = {{ {selector} }}"), Project()).cells) == is_picked
    if "torch-cuda" in axes:
        override = f"overrides = [{{ select = {{ {selector} }}, toolkit = '12.9' }}]"
        (cell,) = make_plan(load(start + override), Project()).cells
        assert (str(cell.toolkit) == "12.9") == is_picked


@pytest.mark.parametrize("torch", ["2.8.0+mine", "!=2.8.0+cu126", "+cu126"])
def test_a_build_that_cannot_be_selected_is_an_error(load, torch):
    with pytest.raises(SettingsError, match=r"gpuwheel\.toml:1, only"):
        load(f"only = {{ torch = '{torch}' }}")
