import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.core.arch import Arch, Targets

nvidia = st.builds(Arch, st.just(""), st.integers(35, 129), st.sampled_from(["", "a", "f"]))


@pytest.mark.parametrize(
    ("spellings", "archs", "ptx"),
    [
        (["9.0", "90", "sm_90", "SM90", "sm-90", "90-real", "9.0,90"], "90", ""),
        (["9.0a", "90a", "sm_90a", "9.0A"], "90a", ""),
        (["10.0f", "100f", "sm_100f"], "100f", ""),
        (["12.0+PTX", "120+ptx", "sm_120 compute_120", "120-real;120-virtual"], "120", "120"),
        (["compute_90", "90-virtual"], "", "90"),
        (["8.0;10.0", "10.0 8.0", "80, 100", "8.0;10.0;"], "80 100", ""),
        (["gfx942;gfx90a", "GFX90A gfx942"], "gfx90a gfx942", ""),
        (["gfx90a:xnack+"], "gfx90a:xnack+", ""),
        (["gfx10-3-generic"], "gfx10-3-generic", ""),
    ],
)
def test_every_spelling_gives_the_same_targets(spellings, archs, ptx):
    (targets,) = set(map(Targets.parse, spellings))
    assert (list(map(str, targets.archs)), list(map(str, targets.ptx))) == (archs.split(), ptx.split())


@pytest.mark.parametrize("text", ["9", "9.0b", "8.60", "1000", "native", "Hopper", "gfx", "gfx942+PTX", "+PTX"])
def test_nonsense_is_refused(text):
    with pytest.raises(ValueError, match=r"not a GPU architecture|no PTX"):
        Targets.parse(text)


@given(st.lists(nvidia), st.lists(nvidia))
def test_targets_are_read_back_from_their_text(archs, ptx):
    assert Targets.parse(str(Targets.of(archs, ptx))) == Targets.of(archs, ptx)


@pytest.mark.parametrize(
    ("code", "gpu", "runs", "jits"),
    [
        ("80", "86", True, True),
        ("86", "80", False, False),
        ("80", "90", False, True),
        ("90a", "90", True, True),
        ("100a", "103", False, False),
        ("100f", "103", True, True),
        ("100f", "120", False, False),
        ("90", "gfx942", False, False),
    ],
)
def test_which_gpus_take_machine_code_and_ptx(code, gpu, runs, jits):
    code, gpu = Arch.parse(code), Arch.parse(gpu)
    assert (code.runs_on(gpu), code.jits_on(gpu)) == (runs, jits)


def test_amd_code_runs_on_its_own_target_only():
    assert [Arch.parse("gfx942").runs_on(Arch.parse(gpu)) for gpu in ("gfx942", "gfx90a", "90")] == [True, False, False]


def test_only_the_family_suffix_is_dropped():
    assert str(Targets.parse("9.0a 10.0f+PTX").without_family_suffix()) == "9.0a;10.0+PTX"
