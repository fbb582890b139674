"""Real environments with small packages in them. Their torch has only libraries, of a few symbols."""

import os
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from gpuwheel.core.versions import Python
from support.binaries import DRIVER, compiled, library, with_code
from support.cli import Gpuwheel
from support.files import write_files, write_wheel
from support.projects import TOOLS, output_of

NEW_ABI = "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OLD_ABI = "_ZN3c106DeviceC1ERKSs"
TAGS = "cp312-cp312-manylinux_2_28_x86_64"
STRICT = 'import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + "/_C.so")'
# As xformers and torchvision do, it goes on without its library.
SWALLOWS = """
    import ctypes, os
    try:
        ctypes.CDLL(os.path.dirname(__file__) + "/_C.so")
    except OSError:
        pass
"""


@dataclass
class DoctorEnv:
    gpuwheel: Gpuwheel
    env: dict = field(default_factory=dict)

    def __post_init__(self):
        output_of(find_uv_bin(), "venv", "--python", TOOLS.python(Python(12)).executable, self.prefix)
        self.env |= {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
        self.env["PATH"] = f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}"

    @property
    def prefix(self):
        return self.gpuwheel.folder / "mon environnement"

    @property
    def python(self):
        return self.prefix / "bin" / "python"

    @property
    def site(self):
        return self.prefix / "lib" / "python3.12" / "site-packages"

    def install(self, name, version, files, requires=(), tags=TAGS):
        wheel = write_wheel(self.gpuwheel.folder / "made", f"{name}-{version}-{tags}.whl", files, requires)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.site)

    def torch(self, version="2.8.0+cu128", cuda="12.8", symbols=(NEW_ABI,), code=None):
        runtime = f"libcudart.so.{cuda[:2]}" if cuda else None
        needs = {"needed": (runtime,), "rpath": "$ORIGIN/../../nvidia/cuda_runtime/lib"} if cuda else {}
        files = {
            "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n",
            "torch/__init__.py": 'import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + "/lib/libc10.so")',
            "torch/lib/libc10.so": library(exports=symbols, flags=("-Wl,-soname,libc10.so",), **needs),
        }
        self.install("torch", version, files | ({"torch/lib/libtorch_cuda.so": code} if code else {}))
        if runtime:
            self.install("nvidia_cuda_runtime", cuda, {f"nvidia/cuda_runtime/lib/{runtime}": named(runtime)})

    def package(self, binary, version="1.0", requires=(), start=SWALLOWS, **options):
        self.install("pkg", version, {"pkg/__init__.py": start, "pkg/_C.so": binary}, requires, **options)

    def with_gpus(self):
        names = ("libcuda.so.1", "libnvidia-ml.so.1")
        folder = write_files(self.gpuwheel.folder / "driver", {n: compiled(DRIVER, f"-Wl,-soname,{n}") for n in names})
        self.env["LD_LIBRARY_PATH"] = str(folder)

    def doctor(self, *arguments, status=1):
        return self.gpuwheel("doctor", "--interpreter", self.prefix, *arguments, env=self.env, status=status)

    def finding(self, *arguments, status=1):
        """The only one, with its commands."""
        (found,) = self.doctor(*arguments, "--json", status=status).json["findings"]
        commands = (fix["command"].replace(f"'{self.python}'", "PY") for fix in found["fixes"])
        return found | {"commands": [re.sub(r"wheelhouse/pkg-cp312[\w.+-]*", "OUT", command) for command in commands]}


def named(soname, **options):
    return library(flags=(f"-Wl,-soname,{soname}",), **{"exports": (), **options})


def extension(*imports, code="sm_80 compute_80", needed=("libc10.so",), **options):
    return with_code(*code.split(";"), imports=imports, exports=(), needed=needed, **options)
