"""The work of `publish` grows in step with the number of versions. Lines are counted, not time."""

import sys
from pathlib import Path

import pytest
from support.publishing import record_run, wheel

import gpuwheel

STEP = 12
SOURCES = str(Path(gpuwheel.__file__).parent)
MATRIX = """
python = "3.12"
cuda = ["12.8", "13.0"]
suites = [{ name = "kernels", command = "true" }]
"""


def lines_run(action):
    count = 0

    def trace(frame, _event, _argument):
        nonlocal count
        if not frame.f_code.co_filename.startswith(SOURCES):
            return None
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "target",
    [
        'to = "index", url = "site"',
        'to = "index", url = "site", variant = "{version}/{accelerator}", keep-nightlies = 99',
        'to = "files", url = "site"',
        'to = "pypi", url = "http://127.0.0.1:9/", index-url = "http://127.0.0.1:9/simple/"',
    ],
    ids=["index", "index-by-version", "files", "pypi"],
)
def test_no_part_is_quadratic(run, tmp_path, monkeypatch, target):
    def work(versions):
        folder = tmp_path / str(versions)
        folder.mkdir()
        monkeypatch.chdir(folder)
        Path("gpuwheel.toml").write_text(f"{MATRIX}publish = [{{ {target} }}]")
        for number in range(100, 100 + versions):
            for cuda in ("cu128", "cu130"):
                record_run(wheel(cuda, f"1.{number}.dev1+{cuda}"))
            Path("cu130", f"other-1.{number}.tar.gz").touch()

        def publish():
            if "pypi" in target:  # the gates refuse the labels and the lack of sdists
                run("publish", "cu130", "--cuda=13.0", status=1)
            else:
                run("publish", "cu128", "--cuda=12.8")
                run("publish", "cu130", "--missing")

        return lines_run(publish)

    work(1)  # fills the caches
    small, medium, large = (work(STEP * times) for times in (1, 2, 3))
    # One line that runs for each pair of versions would make this 2 * STEP**2.
    assert (large - medium) - (medium - small) < STEP**2
