import pytest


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
