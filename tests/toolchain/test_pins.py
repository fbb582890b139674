"""Telling the origin of a recorded pin."""

from gpuwheel.core.versions import Release
from gpuwheel.toolchain.pins import Pins, redist_pin

WHEEL = "nvidia-nccl-cu12==2.19.3"


def test_conda_packages_are_told_from_wheels():
    package = "cuda-nvcc-impl=12.8.93=h85509e4_3"
    assert Pins.parse([package, WHEEL]) == Pins([WHEEL], conda=[package], archives=[], redist=None)


def test_archives_are_known_by_the_pin_of_their_release():
    archive, release = f"cuda_nvcc=11.8.89={'0' * 64}", Release((11, 8, 0))
    pins = Pins.parse([archive, WHEEL, redist_pin(release)])
    assert pins == Pins([WHEEL], conda=[], archives=[archive], redist=release)
