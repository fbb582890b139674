import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda, parse_rocm

SPELLINGS = [
    (Python.parse, "3.12", ["3.12", "312", "cp312", "py312", "python3.12", "CPython-3.12", " 3.12.4 "]),
    (Python.parse, "3.9", ["39", "cp39"]),
    (Python.parse, "3.14t", ["3.14t", "cp314t", "3.14.1T"]),
    (parse_cuda, "12.8", ["12.8", "128", "cu128", "CU12.8", "cuda12.8", "CUDA 12.8", "cuda-12.8"]),
    (parse_cuda, "12.8.1", ["12.8.1"]),
    (parse_cuda, "13.10", ["13.10"]),
    (parse_rocm, "7.1", ["7.1", "rocm7.1", "ROCm 7.1"]),
    (parse_rocm, "6.2.4", ["6.2.4"]),
    (Torch.parse, "2.10", ["2.10", "torch2.10", "torch==2.10", "==2.10.*", "v2.10", "PyTorch 2.10"]),
    (Torch.parse, "2.5.1", ["2.5.1", "2.5.1+cu124"]),
    (Torch.parse, "nightly", ["nightly", "Nightly"]),
    (Torch.parse, "2.17.0.dev20261201", ["2.17.0.dev20261201", "2.17.dev20261201"]),
]
NONSENSE = [
    (Python.parse, ["", "3", "2.7", "3.12t", "3.x", "pypy3.10", "3.123"]),
    (parse_cuda, ["", "12", "1.2", "12.x", "12.8.1.1", "latest"]),
    (parse_rocm, ["", "7", "gfx942"]),
    (Torch.parse, ["", "2", "2.x", "2.11rc1", "2.17.dev1"]),
    (Range.parse, [">=", ">=2.9,", "=>2.9", ">=2..9", ">=a"]),
]
releases = st.lists(st.integers(0, 30), min_size=1, max_size=3).map(lambda parts: Release(tuple(parts)))


@pytest.mark.parametrize(("parse", "normal", "spellings"), SPELLINGS, ids=[row[1] for row in SPELLINGS])
def test_every_spelling_gives_one_value(parse, normal, spellings):
    assert {text: str(parse(text)) for text in spellings} == dict.fromkeys(spellings, normal)


@pytest.mark.parametrize(("parse", "text"), [(parse, text) for parse, texts in NONSENSE for text in texts])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"is not a|does not exist"):
        parse(text)


def test_versions_sort_by_number_and_nightlies_last():
    ordered = ["2.9", "2.9.1", "2.10", "nightly"]
    assert [str(torch) for torch in sorted(map(Torch.parse, reversed(ordered)))] == ordered


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (">=2.9,<2.12", "2.9 2.10.1 2.11.9", "2.8.1 2.12"),
        (">= 2.9 < 2.12", "2.9 2.11", "2.8 2.12"),
        ("<=2.9", "2.9.1", "2.10"),
        (">12", "13.0", "12.9"),
        ("==2.9.*", "2.9 2.9.1", "2.10"),
        ("!=2.9", "2.10", "2.9.1"),
        ("~=2.9", "2.9 2.11", "2.8 3.0"),
        (">=2.9.1", "2.9.1 2.10", "2.9"),
    ],
)
def test_a_range_compares_at_the_precision_of_its_bound(text, inside, outside):
    found = [word for word in f"{inside} {outside}".split() if Release.parse(word) in Range.parse(text)]
    assert found == inside.split()


@given(releases, releases)
def test_a_version_is_below_at_or_above_any_bound(version, bound):
    assert sum(version in Range.parse(f"{sign}{bound}") for sign in ("<", "==", ">")) == 1


@given(st.builds(Python, st.integers(13, 99), st.booleans()))
def test_a_python_is_read_back_from_its_text_and_its_tag(python):
    assert Python.parse(str(python)) == Python.parse(python.tag) == python
