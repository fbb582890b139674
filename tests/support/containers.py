"""An image with real compilers, and the engine that runs it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuwheel.core.files import write_script
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.conda.install import install_packages
from support.projects import TOOLS

IMAGE, DIGEST = "example.org/builder:cuda13.0", "example.org/builder@sha256:" + "a" * 64
CALLER = f"{os.getuid()}:{os.getgid()}"
ENGINES = {
    "docker": {
        "info": {"SecurityOptions": ["name=seccomp,profile=builtin"]},
        "user": [CALLER, None],
        "env": {},
        "failure": 1,
    },
    "podman": {
        "info": {"host": {"security": {"rootless": True}}},
        "user": [CALLER, "keep-id"],
        "env": {"container": "podman", "TERM": "xterm"},
        "failure": 125,
    },
}


def find_bwrap():
    bwrap = shutil.which("bwrap")
    if not bwrap:
        tool = TOOLS.store.provide(
            "bubblewrap", (), lambda folder: install_packages(TOOLS.store, folder, ["bubblewrap"])
        )
        bwrap = str(tool.folder / "bin" / "bwrap")
    probe = [bwrap, "--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if (tried := subprocess.run(probe, capture_output=True, text=True, check=False)).returncode:
        pytest.skip(f"bubblewrap cannot make a namespace: {tried.stderr}")
    return bwrap


def make_image(folder):
    """The system's programs and libraries, less its Python, and a toolchain that only the image's variables lead to."""
    root = []
    for path in (Path(top, name) for top in ("/", "/usr") for name in ("bin", "lib", "lib64", "libexec")):
        if path.exists():
            root += ["--symlink", path.readlink(), path] if path.is_symlink() else ["--ro-bind", path, path]
    for name in ("resolv.conf", "hosts", "nsswitch.conf", "alternatives"):
        root += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    for python in {path.resolve() for path in Path("/usr/bin").glob("python3*")}:
        root += ["--ro-bind", os.devnull, python] if python.is_relative_to("/usr/bin") else []
    gcc = TOOLS.host_compiler(13)
    (folder / "bin").mkdir(parents=True)
    for name, program in {"image-cc": gcc.cc, "image-c++": gcc.cxx, **gcc.binutils}.items():
        (folder / "bin" / name).symlink_to(program)
    root += ["--ro-bind", folder, "/opt/toolset", "--ro-bind", TOOLS.cuda(Release((13, 0)), ()).root, "/opt/toolkit"]
    env = {"PATH": "/opt/toolset/bin:/usr/bin:/bin", "CC": "image-cc", "CXX": "image-c++", "CUDA_HOME": "/opt/toolkit"}
    env |= {"VCPKG_ROOT": "/opt/vcpkg", "CMAKE_PREFIX_PATH": "/opt/more", "PYTHONHOME": "/opt/python"}
    env |= {"LIBRARY_PATH": "/opt/more/lib"}
    return {"digest": DIGEST, "root": list(map(str, root)), "env": env}


@dataclass(frozen=True)
class StandIn:
    state: Path

    @classmethod
    def install(cls, state, kind="docker"):
        described = {**ENGINES[kind], "bwrap": find_bwrap(), "images": {IMAGE: make_image(state / "toolset")}}
        (state / "engine.json").write_text(json.dumps(described))
        argv = [sys.executable, "-IS", str(Path(__file__).with_name("engine.py")), str(state)]
        write_script(state / "engine", f'exec {shlex.join(argv)} "$@"')
        return cls(state)

    @property
    def env(self):
        return {"GPUWHEEL_CONTAINER_ENGINE": str(self.state / "engine")}

    def calls(self, verb):
        return [call for call in map(json.loads, (self.state / "calls").read_text().splitlines()) if call[0] == verb]

    @property
    def running(self):
        return list(self.state.glob("*.running"))
