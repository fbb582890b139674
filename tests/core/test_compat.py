import pytest

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Release, Torch


def test_every_torch_has_its_pypi_build_and_known_pythons():
    for release in compat.torch_releases():
        facts = compat.torch_facts(Torch(False, release))
        assert Accelerator("cuda", facts.pypi_cuda) in facts.builds[Platform.LINUX_X86_64], release
        assert {Python(p.minor) for p in facts.pythons[Platform.LINUX_X86_64]} <= set(compat.known_pythons()), release


def test_every_toolkit_compiles_its_own_defaults():
    for series in compat.cuda_series():
        facts = compat.cuda_facts(series)
        assert facts.default_targets.ptx, series
        assert set(facts.default_targets.every) <= facts.archs, series


def test_pypi_lacks_the_newest_python_of_some_torches():
    facts, build = compat.torch_facts(Torch.parse("2.14")), Accelerator.parse("cu130")
    assert facts.is_on_pypi(build, Platform.LINUX_X86_64, Python(14))
    assert not facts.is_on_pypi(build, Platform.LINUX_X86_64, Python(15))


def test_a_series_stands_for_its_newest_patch():
    assert compat.torch_facts(Torch.parse("2.1")).release == Release((2, 1, 2))


@pytest.mark.parametrize(
    ("torch", "cuda", "platform", "asked", "abi", "vendor"),
    [
        ("2.5", (12, 4), "linux_x86_64", None, False, False),
        ("2.5", (12, 4), "linux_aarch64", None, True, False),
        ("2.5", (12, 4), "linux_x86_64", True, True, True),
        ("2.6", (12, 4), "linux_x86_64", None, False, False),
        ("2.6", (12, 6), "linux_x86_64", None, True, False),
        ("2.8", (12, 8), "linux_x86_64", True, True, False),
        ("2.8", (12, 8), "linux_x86_64", False, False, True),
    ],
)
def test_the_abi_follows_torch_and_another_is_for_a_vendor(torch, cuda, platform, asked, abi, vendor):
    cell = Cell(Python(12), Torch.parse(torch), Accelerator("cuda", Release(cuda)), asked, Platform(platform))
    assert (compat.cxx11_abi(cell), compat.is_for_vendor_torch(cell)) == (abi, vendor)


@pytest.mark.parametrize(("toolkit", "gcc"), [("11.3", 9), ("11.4", 10), ("11.5", 10), ("11.6", 11)])
def test_an_old_toolkit_gets_a_gcc_that_it_and_torch_accept(toolkit, gcc):
    assert compat.cuda_facts(Release.parse(toolkit)).gcc == gcc
