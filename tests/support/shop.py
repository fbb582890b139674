"""Lets the real pip and uv run doctor's commands, with nothing but a folder of wheels to install from."""

import os
import subprocess
from dataclasses import dataclass

from support.binaries import library
from support.environments import NEW_ABI, TAGS, DoctorEnv, named
from support.files import write_wheel
from support.projects import output_of

NCCL = "nvidia/nccl/lib/libnccl.so.2"


@dataclass
class Shop:
    """A folder of wheels, which is all that the environment's installer can see."""

    doctor_env: DoctorEnv
    installer: str = "uv"

    @property
    def folder(self):
        return self.doctor_env.gpuwheel.folder / "shop"

    def offer(self, name, version, files, requires=()):
        write_wheel(self.folder, f"{name}-{version}-{TAGS}.whl", files, requires)

    def run(self, command):
        folder = self.doctor_env.gpuwheel.folder
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
        env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "shop"), "PIP_CONFIG_FILE": os.devnull}
        env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(folder / "shop"), "UV_CACHE_DIR": str(folder / "uv")}
        env |= {"UV_LINK_MODE": "hardlink", "PY": str(self.doctor_env.python), **self.doctor_env.env}
        output_of("/bin/sh", "-ec", command, env=env, cwd=folder)

    def install(self, *names):
        start = 'uv pip install --python "$PY"' if self.installer == "uv" else '"$PY" -m pip install'
        for name in names:
            self.run(f"{start} {name}")

    def uninstall(self, name):
        start = 'uv pip uninstall --python "$PY"' if self.installer == "uv" else '"$PY" -m pip uninstall -y'
        self.run(f"{start} {name}")

    def works(self, code):
        return subprocess.run([self.doctor_env.python, "-Bc", code], capture_output=True, check=False).returncode == 0

    def mend(self, found, code, choice=0):
        assert not self.works(code)
        self.run(found["fixes"][choice]["command"])
        assert self.works(code)

    def findings(self, *arguments):
        return self.doctor_env.doctor(*arguments, "--json", status=0).json["findings"]

    def offer_torch(self):
        """As the real one, it pins NCCL, here through an extra, and links a function that older ones lack."""
        c10 = library(
            exports=(NEW_ABI,),
            imports=("ncclNewer",),
            needed=("libnccl.so.2",),
            rpath="$ORIGIN/../../nvidia/nccl/lib",
            flags=("-Wl,-soname,libc10.so",),
        )
        files = {
            "torch/version.py": "__version__ = '2.11.0+cu130'\ncuda = '13.0'\n",
            "torch/__init__.py": 'import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + "/lib/libc10.so")',
            "torch/lib/libc10.so": c10,
        }
        self.offer("torch", "2.11.0", files, ["toolkit[nccl]"])
        self.offer("toolkit", "13", {}, ['nvidia-nccl-cu13==2.28; extra == "nccl"\nProvides-Extra: nccl'])
        for name, version, symbol in (
            ("cu13", "2.28", "ncclNewer"),
            ("cu13", "2.29", "ncclGone"),
            ("cu12", "2.21", "ncclOlder"),
        ):
            files = {"nvidia/__init__.py": "", NCCL: named("libnccl.so.2", exports=(symbol,))}
            self.offer(f"nvidia_nccl_{name}", version, files)
