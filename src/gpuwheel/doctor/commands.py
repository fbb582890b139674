"""Writes the shell commands that the doctor advises. It never runs them."""

import shlex
import shutil
from typing import Literal

from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.environment import Environment

Installer = Literal["pip", "uv"]


def line(environment: Environment, *words: object) -> str:
    """Join words into a command line, quoted for the environment's shell."""
    texts = map(str, words)
    if environment.platform is Platform.WIN_AMD64:
        return " ".join(map(_quote_for_windows, texts))
    return shlex.join(texts)


def _quote_for_windows(word: str) -> str:
    with_slashes = word.replace("\\", "/")  # A backslash needs no quotes there.
    if shlex.quote(with_slashes) == with_slashes:
        return word
    return f'"{word}"'


def install(
    environment: Environment,
    *words: str,
    wheels_in: str = "",
    replacing: str = "",
    installer: Installer | None = None,
) -> str:
    """Return a command that installs `words`, or all the wheels in the folder `wheels_in`.

    `replacing` names a package to reinstall, which an installer would otherwise keep because it has
    the version that is asked for. Nothing is removed before its replacement has been downloaded.
    """
    if wheels_in:
        what = line(environment, wheels_in) + "/*.whl"
    else:
        what = line(environment, *words)
    installer = installer or usual_installer(environment)
    start = _start_of_install(environment, installer)
    if not replacing:
        return f"{start} {what}"
    if installer == "uv":
        reinstall = line(environment, f"--reinstall-package={replacing}")
        return f"{start} {reinstall} {what}"
    # In a single step, --force-reinstall would also download torch again, and perhaps another one.
    return f"{start} --force-reinstall --no-deps {what} && {start} {what}"


def install_alone(environment: Environment, *words: str, avoids_cache: bool = False) -> str:
    """Return a command that reinstalls a package, and leaves its requirements as they are.

    uv links installed files to its cache, so a file that was damaged in place is damaged there too.
    """
    installer = usual_installer(environment)
    start = _start_of_install(environment, installer)
    if avoids_cache and installer == "uv":
        start += " --no-cache"
    return f"{start} --force-reinstall --no-deps {line(environment, *words)}"


def uninstall(environment: Environment, *names: str) -> str:
    """Return a command that removes packages. A name comes once for each registered version."""
    python = environment.executable
    if usual_installer(environment) == "uv":
        return line(environment, uv(), "pip", "uninstall", "--python", python, *sorted(set(names)))
    # pip removes only one version of a package at a time.
    commands = []
    for turn in range(max(map(names.count, names))):
        left = sorted({name for name in names if names.count(name) > turn})
        commands.append(line(environment, python, "-m", "pip", "uninstall", "--yes", *left))
    return " && ".join(commands)


def uv() -> str:
    """Return the command for uv: the user's own, or else the one that comes with gpuwheel."""
    return "uv" if shutil.which("uv") else find_uv_bin()


def conda_install(environment: Environment, *specs: str) -> str:
    """Return a command that installs conda-forge's packages into the environment."""
    start = ("conda", "install", "--prefix", environment.prefix, "--channel=conda-forge")
    return line(environment, *start, *specs)


def usual_installer(environment: Environment) -> Installer:
    """Return the installer that commands for this environment are written for."""
    return "pip" if environment.has_pip else "uv"


def _start_of_install(environment: Environment, installer: Installer) -> str:
    if installer == "uv":
        return line(environment, uv(), "pip", "install", "--python", environment.executable)
    return line(environment, environment.executable, "-m", "pip", "install")
