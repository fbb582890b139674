"""The tag that a setup.py gives its wheel, which must be known for certain or not at all."""

import pytest
from support.files import write_files

from gpuwheel.core.versions import Python
from gpuwheel.sources.project import read_project

OPTIONS = '{"bdist_wheel": {"py_limited_api": "cp39"}}'
SETUP = 'setup(cmdclass={"bdist_wheel": Tagged})'


def command(*lines, setup=SETUP):
    body = "".join(f"        {line}\n" for line in ("python, abi, plat = super().get_tag()", *lines))
    return f"class Tagged(bdist_wheel):\n    def get_tag(self):\n{body}{setup}"


NONE = 'return "py3", "none", plat'
CERTAIN = [
    (f"setup(options={OPTIONS})", Python(9), False),
    (f"options = {OPTIONS}\nsetuptools.setup(options=options)", Python(9), False),
    ('API = "cp310"\nsetup(options={"bdist_wheel": {"py_limited_api": API}})', Python(10), False),
    (f'def main():\n  setup(options={OPTIONS})\nif __name__ == "__main__":\n  main()', Python(9), False),
    (command(NONE), True, True),
    (command("if missing: raise RuntimeError", 'return "py39", "none", plat'), Python(9), True),
    (command('python, abi = "py2.py3", "none"', "return python, abi, plat"), True, True),
    (command('return ("py3", "none") + super().get_tag()[2:]'), True, True),
    (command('if python.startswith("cp"): return "cp38", "abi3", plat', "return python, abi, plat"), Python(8), False),
]
UNCERTAIN = [
    f"setup(options={OPTIONS} if limited else {{}})",
    f"setup(options=limited and {OPTIONS})",
    f"if limited:\n  setup(options={OPTIONS})\nelse:\n  setup()",
    f"options = {OPTIONS}\nif free_threaded:\n  options = {{}}\nsetup(options=options)",
    f"options = {OPTIONS}\nif free_threaded:\n  options.clear()\nsetup(options=options)",
    f"options = {OPTIONS}\nsetup(options=options if limited else None)",
    f"def limited():\n  setup(options={OPTIONS})\nif new:\n  limited()",
    f"def main():\n  if old:\n    return setup()\n  setup(options={OPTIONS})\nmain()",
    f"def main():\n  main()\n  setup(options={OPTIONS})",
    f"# setup(options={OPTIONS})",
    f"setup(options={OPTIONS}",
    'API = "cp310"\nif old:\n  API = False\nsetup(options={"bdist_wheel": {"py_limited_api": API}})',
    'setup(options={"bdist_wheel": {"py_limited_api": "cp39", **more}})',
    "setup(ext_modules=[Extension('a', [], py_limited_api=True)])  # bdist_wheel does not heed this",
    command(NONE, setup="setup()"),
    command(NONE, setup='commands = {}\nif pure:\n  commands["bdist_wheel"] = Tagged\nsetup(cmdclass=commands)'),
    command(NONE, setup=f"if old:\n  Tagged = bdist_wheel\n{SETUP}"),
    command(f"if not BINDINGS: {NONE}", "return python, abi, plat"),
    command('python, abi = "py3", "none"', "if BINDINGS: abi = soabi()", "return python, abi, plat"),
    command('return python, "none", plat'),
    command('return "cp312", "none", plat'),
    command("return python, abi, 'any'", setup=f'setup(options={OPTIONS}, cmdclass={{"bdist_wheel": Tagged}})'),
]


@pytest.mark.parametrize(("text", "abi3", "is_abi_none"), CERTAIN)
def test_a_tag_that_every_build_gets(tmp_path, text, abi3, is_abi_none):
    project = read_project(write_files(tmp_path, {"setup.py": text}))
    assert (project.abi3, project.is_abi_none) == (abi3, is_abi_none)


@pytest.mark.parametrize("text", UNCERTAIN)
def test_a_tag_that_a_build_may_not_get(tmp_path, text):
    assert read_project(write_files(tmp_path, {"setup.py": text})).abi3 is False


def test_another_backend_does_not_run_setup_py(tmp_path):
    files = {"setup.py": command(NONE), "pyproject.toml": "build-system.build-backend = 'mesonpy'"}
    assert read_project(write_files(tmp_path, files)).abi3 is False
