import pytest

from gpuwheel.core.errors import SettingsError
from gpuwheel.settings.loader import load_settings

START = '[[suites]]\nname = "a"\ncommand = "true"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("comand = 'x'", "did you mean 'command'? (gpuwheel.toml:4"),
        ("[[suites]]\ncommand = 'x'", "needs a `name`"),
        (START, "the name 'a' is used twice (gpuwheel.toml:5"),
        ("environment.A = '{dtype}'", "unknown field 'dtype'"),
        ("matrix.dtype = []", "the matrix has 0 cases"),
        ("matrix.python = [1]", "'python' cannot be a field"),
        ("matrix.n = [1, 2]\nbaseline.n = 3", "the matrix has no n = '3'"),
        ("matrix.n = [1]\nbaseline.n = 1", "no other case would be compared"),
        ("rtol = 1e-3", "a tolerance needs a `reference`"),
        ("reference = 'r'\natol = nan", "expected a number"),
        ("reference = 'r'\nnumbers = 'loss'", "has no group"),
        ("runner = 'container'", "needs an `image`"),
        ("runner = 'ssh'\nhost = '-oProxyCommand=x'", "needs a `host`"),
        ("files = '../secrets'", "not a path inside the project"),
        ("timeout = 'long'", "is not a time"),
        ("memory = 8192", "expected a size such as 8G"),
        ("memory = '0G'", "less than 1M"),
        ("image-steps = [{ run = 'a', copy = 'b', to = '/b' }]", "either `run` or `copy`"),
        ("image-steps = [{ run = ' ' }]", "either `run` or `copy`"),
        ("image-steps = [{ copy = 'a', to = 'a' }]", "needs an absolute path"),
        ("image-steps = [{ run = 'a', to = '/a' }]", "only `copy` has a `to`"),
        ("image-steps = [{ copy = '../a', to = '/a' }]", "not a path inside the project"),
        ("image-steps = [{ run = 'ls {project}' }]", "the image has no {project}"),
        ("image-steps = ['make']", "expected a table"),
        ("runner = 'container'\nimage = 'a'\nimage-steps = [{ run = 'a' }]", "only Modal runs"),
    ],
)
def test_a_fault_in_a_suite_is_reported_with_its_place(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpuwheel.toml").write_text(START + text)
    with pytest.raises(SettingsError) as caught:
        load_settings(tmp_path / "gpuwheel.toml")
    assert message in caught.value.message


def test_an_images_steps_are_part_of_the_definition_and_its_memory_is_not(tmp_path):
    def definition(text):
        (tmp_path / "gpuwheel.toml").write_text(START + text)
        return load_settings(tmp_path / "gpuwheel.toml").suites[0].definition(b"")

    assert definition("") == definition("memory = '8 GiB'") == "25a86fda280edd12"  # as stored records have it
    steps = ["", "{ run = 'a' }", "{ run = 'b' }", "{ copy = 'a', to = '/a' }"]
    assert len({definition(f"image-steps = [{step}]") for step in steps}) == len(steps)
