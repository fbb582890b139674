import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.cli import output
from gpuwheel.core import units


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("std::vector<é>\n\tnext", "std::vector<é>\n\tnext"),
        ("\x1b[01;31m\x1b[Kerror\x1b[m", "error"),
        ("a\r\nb\rc", "a\nb\\rc"),
        ("\x1b]0;title\x07\x9b", "\\x1b]0;title\\x07\\x9b"),
        ("caf\udce9", "caf\\udce9"),
        ("::error::a\n  ::endgroup::", ": :error::a\n  : :endgroup::"),
        (":\x1b[0m:error::a", ": :error::a"),
        ("a ##[group]b", "a ## [group]b"),
        ("##vso[task.complete]", "##vso [task.complete]"),
    ],
)
def test_foreign_text_cannot_steer_the_terminal_or_the_runner(text, shown):
    assert output.as_text(text) == shown


@given(st.lists(st.sampled_from([":", "#", "[", " ", "\n", "\r", "\x1b", "[0m", "\x85", "\u2028", "a"])).map("".join))
def test_no_line_of_shown_text_is_a_command(text):
    shown = output.as_text(text)
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in shown.splitlines())
    assert not {"\x1b", "\r", "\x85"} & set(shown)


@pytest.mark.parametrize("value", [{}, {"a": [], "b": None}, {"a": [{"b": [1]}, "\x1b[0m\udce9"], 'c"': {"d": 1}}])
def test_json_is_read_back_unchanged(capsys, value):
    output.show_json(value)
    assert json.loads(capsys.readouterr().out) == value


def test_a_table_is_aligned_and_has_no_empty_column(capsys):
    output.show_table([("cell", "empty", "size"), ("a", "", "1"), ("longer", "", "")])
    assert capsys.readouterr().out == "cell    size\na       1\nlonger\n"


def test_sizes_and_durations_are_short():
    assert [units.size(n) for n in (0, 999, 1536, 1_023_700, 5 << 30)] == [
        "0 B",
        "999 B",
        "1.5 KiB",
        "0.976 MiB",
        "5.0 GiB",
    ]
    assert [units.duration(n) for n in (0.2, 59.6, 3725)] == ["0s", "1m 00s", "1h 02m"]
