"""A stand-in for Visual Studio under Wine, since Microsoft's compiler cannot be fetched.

Its cl and link are LLVM's, from Zig's wheel, so they make real DLLs. It has no C++ library and no C runtime:
MinGW's headers serve C files, and CUDA files get by with nearly empty ones.

Usage, under Wine: python studio.py FOLDER_OF_ZIG VERSION... Each program of the stand-in is this file too.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

VCVARSALL = r"""
@set "VCToolsVersion=%3"
@if "%3"=="" set "VCToolsVersion=%2"
@set "VCToolsVersion=%VCToolsVersion:-vcvars_ver=%"
@set "WindowsSDKVersion=10.0.26100.0\"
@set "VCToolsRedistDir={studio}\VC\Redist\"
@set "INCLUDE={studio}\include;{zig}\lib\include"
@set "LIB={studio}\lib"
@set "PATH={studio}\VC\Tools\MSVC\%VCToolsVersion%\bin\Hostx64\x64;%PATH%"
"""
HEADERS = dict.fromkeys(("crtdefs.h", "corecrt.h", "cstdarg", "ctype.h"), "")
HEADERS["stdlib.h"] = 'extern "C" {\nvoid exit(int);\nint atexit(void (*)());\n}\n'


def studio():
    return Path(os.environ["PROGRAMFILES"], "Microsoft Visual Studio/2022/Community")


def install(zig, *versions):
    from gpuwheel.core.system import SYSTEM

    def program(path, *arguments):
        SYSTEM.write_python_program(path, Path(__file__).absolute(), [path.stem, *arguments])

    shutil.rmtree(studio(), ignore_errors=True)
    program(Path(os.environ["PROGRAMFILES(X86)"], "Microsoft Visual Studio/Installer/vswhere.exe"))
    for version in versions:
        for name in ("cl", "link"):
            program(studio() / f"VC/Tools/MSVC/{version}/bin/Hostx64/x64/{name}.exe", zig, version)
    files = {f"include/{name}": text for name, text in HEADERS.items()}
    files["VC/Auxiliary/Build/vcvarsall.bat"] = VCVARSALL.format(studio=studio(), zig=zig)
    for name, text in files.items():
        (studio() / name).parent.mkdir(parents=True, exist_ok=True)
        (studio() / name).write_text(text)


def vswhere(*_arguments):
    json.dump([{"installationPath": str(studio())}], sys.stdout)


def cl(zig, version, *arguments):
    flags = ["--driver-mode=cl", "--target=x86_64-pc-windows-msvc", f"-fms-compatibility-version=19.{version[3:]}"]
    flags += ["-w", "/GS-", "/Zl", "/Zc:threadSafeInit-"]  # so that no code needs the C runtime
    if any(word.startswith("/Tc") for word in arguments):  # as setuptools names a C file
        os.environ["INCLUDE"] = f"{zig}/lib/libc/include/any-windows-any;{os.environ['INCLUDE']}"
        flags.append("-fgnuc-version=12")
    else:  # for nvcc, which refuses clang on Windows
        flags += ["-U__clang__", "-Xclang", "-ffreestanding", "-D__CUDA_RUNTIME_H__", "-D__COMMON_FUNCTIONS_H__"]
        flags.append("/clang:-fkeep-persistent-storage-variables")  # as cl does: one is all that refers to the kernels
    return subprocess.call([f"{zig}/zig.exe", "clang", *flags, *arguments])


def link(zig, _version, *arguments):
    """With no entry point, the code that would register the kernels never runs."""
    kept = [word for word in arguments if not word.startswith(("/MANIFEST", "/LTCG"))]
    return subprocess.call([f"{zig}/zig.exe", "lld-link", *kept, *["/NOENTRY"] * ("/DLL" in kept)])


if __name__ == "__main__":
    roles = {"vswhere": vswhere, "cl": cl, "link": link}
    sys.exit(roles[sys.argv[1]](*sys.argv[2:]) if sys.argv[1] in roles else install(*sys.argv[1:]))
