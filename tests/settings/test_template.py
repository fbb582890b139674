import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuwheel.core.errors import UsageError
from gpuwheel.settings.template import FIELDS, Template, cell_values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{python} {python_tag} {python-tag}", "3.10 cp310 cp310"),
        ("{accelerator}torch{torch}", "cu124torch2.5.1"),
        ("{cuda}|{rocm}|{cxx11_abi}|{platform}", "12.4||FALSE|linux_x86_64"),
        ("{{cuda}} {{print}}", "{cuda} {print}"),
        ("${cuda} ${HOME}", "${cuda} ${HOME}"),
        ('{} {a,b} {"json": {"cuda": 1}}', '{} {a,b} {"json": {"cuda": 1}}'),
    ],
)
def test_only_fields_are_filled(cells, text, expected):
    assert Template.parse(text).render(cell_values(cells["old"])) == expected


def test_a_cell_decides_all_fields_but_those_of_a_build(cells, monkeypatch):
    monkeypatch.delenv("GITHUB_REF_NAME", raising=False)
    assert FIELDS.keys() ^ cell_values(cells["cpu"]).keys() == {"version", "commit", "project", "wheel"}


def test_the_ref_of_a_workflows_run_is_known_without_a_build(cells, monkeypatch):
    monkeypatch.setenv("GITHUB_REF_NAME", "release/1.0")
    assert Template.parse("image:{ref}").render(cell_values(cells["cpu"])) == "image:release/1.0"


@pytest.mark.parametrize(
    ("text", "fix"),
    [("{version}", "version-command"), ("{ref}", "GITHUB_REF_NAME"), ("{cuda_home}", "`environment`")],
)
def test_a_field_without_a_value_says_how_to_get_one(text, fix):
    with pytest.raises(UsageError, match="has no value") as caught:
        Template.parse(text).render({})
    assert fix in caught.value.fix


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("printf %s {project}/x", "@/x"),
        ('printf %s "<{project}>"', "<@>"),
        ("printf %s '<{project}>'", "<@>"),
        ("""printf %s "it's {project}" '"{project}'""", "it's @\"@"),
        (r"""printf %s \"{project} "\"{project}" """, '"@"@'),
        ('printf %s "$(printf %s {project}.)"', "@."),
        ('printf %s "$(printf %s "{project}.") {project}"', "@. @"),
        ("# don't be misled\nprintf %s {project}", "@"),
        ("printf %s a#'{project}'", "a#@"),
    ],
)
@settings(max_examples=10)
@given(st.text(" '\"\\$`;*()#\na{}", max_size=8))
@example("""a  b'c"d$(echo e)`echo f`;*\\""")
def test_a_value_reaches_a_real_shell_as_literal_text(command, printed, value):
    script = Template.parse(command).render_shell({"project": value})
    output = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    assert output == printed.replace("@", value)
