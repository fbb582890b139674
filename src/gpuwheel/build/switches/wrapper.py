"""Takes the place of cmake or meson on PATH, and adds options to each call that configures.

Usage: python -IS wrapper.py PROGRAM OWN_FOLDER OPTION... -- ARGUMENT...

The options go first, so that a value which the build script passes itself still wins.
"""

import os
import shutil
import subprocess
import sys

# With one of these, cmake does something other than configure a project.
_CMAKE_MODES = ("--build", "--install", "--open", "--workflow", "--find-package", "--version", "-E")


def _with_options(program: str, options: list[str], arguments: list[str]) -> list[str]:
    if program == "meson":
        if arguments[:1] != ["setup"]:
            return arguments
        return ["setup", *options, *arguments[1:]]
    if not arguments or arguments[0].startswith((*_CMAKE_MODES, "--help")) or "-P" in arguments:
        return arguments
    return [*options, *arguments]


def _real(folder: str) -> str:
    return os.path.normcase(os.path.realpath(folder))


def main() -> int:
    program, own_folder, *rest = sys.argv[1:]
    options, arguments = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    folders = [each for each in os.get_exec_path() if _real(each) != _real(own_folder)]
    real = shutil.which(program, path=os.pathsep.join(folders))
    if real is None:
        sys.stderr.write(f"{program}: command not found\n")
        return 127
    return subprocess.call([real, *_with_options(program, options, arguments)], close_fds=False)


if __name__ == "__main__":
    sys.exit(main())
