"""Wheels from the package index. In published.json, the targets are those that cuobjdump and clang-offload-bundler
list, and the rules are the faults that each wheel is known to have."""

import json
import sys
from pathlib import Path

import pytest
from support.projects import output_of

from gpuwheel.wheels.archive import WheelName, sha256_of

pytestmark = [pytest.mark.network, pytest.mark.slow]

PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_text())


@pytest.fixture
def fetched(pytestconfig):
    def fetch(file_name):
        folder, name = pytestconfig.cache.mkdir("published"), WheelName.parse(file_name)
        if not (folder / file_name).exists():
            flags = [
                "--no-deps",
                "--python-version=3.12",
                f"--platform={name.platform.split('.')[0]}",
                f"--dest={folder}",
            ]
            output_of(sys.executable, "-m", "pip", "download", *flags, f"{name.distribution}=={name.version}")
        assert sha256_of(folder / file_name) == PUBLISHED[file_name]["sha256"]
        return folder / file_name

    return fetch


@pytest.mark.parametrize("file_name", PUBLISHED)
def test_inspect_agrees_with_the_vendors_tools(gpuwheel, fetched, file_name):
    found = {binary["path"]: binary for binary in gpuwheel("inspect", fetched(file_name), "--json").json["binaries"]}
    for expected in PUBLISHED[file_name]["binaries"]:
        assert {key: found[expected["path"]][key] for key in expected} == expected


@pytest.mark.parametrize("file_name", PUBLISHED)
def test_check_finds_the_known_faults_and_no_error_in_a_sound_wheel(gpuwheel, fetched, file_name):
    known = set(PUBLISHED[file_name]["rules"])
    is_broken = bool(known & {"false-manylinux", "loose-torch", "missing-library"})
    findings = gpuwheel("check", fetched(file_name), "--json", status=int(is_broken)).json["findings"]
    found = {finding["rule"] for finding in findings}
    assert known <= found
    assert not (found - known) & {"undefined-symbol", "wrong-numpy"}


def test_symbols_are_resolved_against_released_torches(gpuwheel, fetched):
    wheel = fetched("xformers-0.0.32.post2-cp39-abi3-manylinux_2_28_x86_64.whl")
    gpuwheel("check", wheel, "--torch=2.8")
    assert (
        "c10::cuda::c10_cuda_check_implementation(int, char"
        in gpuwheel("check", wheel, "--torch=2.11", status=1).stderr
    )
