"""Installs packages for another platform than this machine's."""

import sys
from pathlib import Path

from uv import find_uv_bin

from gpuwheel.net.uv import binaries_for
from gpuwheel.toolchain.conda.install import SUBDIRS
from support.projects import ROOT, TOOLS, output_of

CUDA = "cuda-toolkit[nvcc,crt,nvvm,cccl,cudart]==13.0.*"
PYTHON = "3.11"  # later ones copy files with CopyFile2, which Wine 8 lacks


def install_conda(platform, prefix, *specs):
    script, cache = Path(__file__).with_name("foreign_conda.py"), TOOLS.store.root / "conda"
    output_of(sys.executable, script, cache, SUBDIRS[platform], prefix, *specs)


def install_wheels(platform, folder, *requirements):
    options = [*binaries_for(platform), f"--python-version={PYTHON}", f"--target={folder}", "--link-mode=copy"]
    output_of(find_uv_bin(), "pip", "install", *options, *requirements)


def install_gpuwheel(platform, site, scratch):
    output_of(find_uv_bin(), "build", "--wheel", "--out-dir", scratch, ROOT)
    install_wheels(platform, site, *scratch.glob("*.whl"))
