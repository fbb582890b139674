"""What a torch says about its own build."""

import pytest
from support.files import write_files

from gpuwheel.wheels.torch_abi import read_torch_version


@pytest.mark.parametrize(
    ("cuda", "hip", "rocm", "build"),
    [
        (None, "7.15.26333", "10.0.0", "rocm10.0"),
        (None, "6.4.43482-0f2d60242", None, "rocm6.4"),
        ("13.0", None, None, "cu130"),
        (None, None, None, "cpu"),
    ],
)
def test_the_build_is_read_from_version_py(tmp_path, cuda, hip, rocm, build):
    text = f"""
        __all__ = ['__version__', 'debug', 'cuda', 'git_version', 'hip', 'rocm', 'xpu']
        __version__ = '2.15.0'
        cuda: Optional[str] = {cuda!r}
        hip: Optional[str] = {hip!r}
        rocm: Optional[str] = {rocm!r}
    """
    write_files(tmp_path, {"torch/version.py": text})
    assert str(read_torch_version(tmp_path)[1]) == build
