"""A wheel without torch links the oldest cuDNN and NCCL that serve, so that it installs beside torch."""

import pytest
from packaging.version import Version
from support.failed_try import remedy_for
from support.projects import TOOLS

from gpuwheel.core.libraries import separate_names
from gpuwheel.core.versions import Release
from gpuwheel.net.uv import binaries_for
from gpuwheel.settings import kinds
from gpuwheel.settings.model import CellSettings
from gpuwheel.toolchain.cuda import separate_libraries


def versions(pins):
    return {name: Version(version) for name, _, version in (pin.partition("==") for pin in pins)}


def linked(cuda, libraries):
    wanted = separate_libraries.requirements(Release.parse(cuda), kinds.LIBRARIES.read(libraries))
    return versions(separate_libraries.resolve(TOOLS.store, TOOLS.platform, wanted))


@pytest.mark.network
@pytest.mark.parametrize(
    ("cuda", "torch"), [("12.1", "2.4.0"), ("12.4", "2.5.0"), ("12.6", "2.7.0"), ("12.8", "2.8.0"), ("13.0", "2.11.0")]
)
def test_no_library_is_newer_than_the_torch_of_its_cuda_pins(cuda, torch):
    options = [*binaries_for(TOOLS.platform), "--python-version=3.12"]
    pinned = versions(package.pin for package in TOOLS.store.uv.resolve([f"torch=={torch}"], options))
    # The cuSPARSELt of torch 2.7 has another layout, which docs/concepts/toolchains.md names as a limit.
    ours = linked(cuda, ["cudnn", "nccl"] if torch == "2.7.0" else separate_names())
    assert len(ours.keys() & pinned.keys()) >= 2
    for name in ours.keys() & pinned.keys():
        assert ours[name] <= pinned[name]
        assert ours[name].major == pinned[name].major


@pytest.mark.network
def test_the_settings_can_ask_for_more():
    ours = linked("13.0", ["cublas, NCCL >= 2.28", "cudnn==9.14", "nvshmem==latest"])
    assert ours.pop("nvidia-nvshmem-cu13") > Version("3.5")
    assert ours == {"nvidia-nccl-cu13": Version("2.28.3"), "nvidia-cudnn-cu13": Version("9.14.0.64")}


@pytest.mark.parametrize(("text", "said"), [("cublas>=13", "`toolkit` chooses"), ("nccl<3", "expected nccl>=VERSION")])
def test_a_version_that_cannot_be_followed_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        kinds.LIBRARIES.read([text])


@pytest.mark.parametrize(
    ("libraries", "error", "then"),
    [
        (("cudnn", "nccl"), 'k.cu(3): error: identifier "ncclAlltoAll" is undefined', ("cudnn", "nccl==latest")),
        (("nccl>=2.28",), 'k.cu(3): error: identifier "ncclAlltoAll" is undefined', None),
        (("nccl",), 'nccl_glue.cu(3): error: identifier "x" is undefined', None),
        (("nccl>=2.28",), "k.cu:1:10: fatal error: nccl.h: No such file or directory", None),
    ],
)
def test_a_name_that_the_old_version_lacks_brings_the_newest(tmp_path, libraries, error, then):
    added = remedy_for(tmp_path, error, libraries=libraries)
    assert (added and added.settings(CellSettings(cuda_libraries=libraries)).cuda_libraries) == then
