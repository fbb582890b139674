"""Writes the shell commands that the doctor advises. It never runs them."""

import re
import shlex
import shutil
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.environment import Environment
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.sources.project import requirement_name
from gpuwheel.wheels.installed import installed_packages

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

    The installed torch is pinned, unless `words` name torch. An installer would otherwise replace
    it without asking, to satisfy some requirement.

    `replacing` names a package to reinstall, which an installer would otherwise keep because it has
    the version that is asked for. Nothing is removed before its replacement has been downloaded.
    """
    if wheels_in:
        what = line(environment, wheels_in) + "/*.whl"
    else:
        what = line(environment, *words)
    names = {replacing, *map(requirement_name, words)}
    pin = ""
    if environment.torch and "torch" not in names:
        pin = " " + line(environment, f"torch=={environment.torch.listed_version}")
        names.add("torch")
    installer = installer or usual_installer(environment)
    start = _start_of_install(environment, installer, names)
    if not replacing:
        return f"{start} {what}{pin}"
    if installer == "uv":
        reinstall = line(environment, f"--reinstall-package={replacing}")
        return f"{start} {reinstall} {what}{pin}"
    # In a single step, --force-reinstall would also download torch again, and perhaps another one.
    return f"{start} --force-reinstall --no-deps {what} && {start} {what}{pin}"


def install_alone(
    environment: Environment, name: str, *words: str, avoids_cache: bool = False
) -> str:
    """Return a command that reinstalls the package `name`, and leaves its requirements as they are.

    uv links installed files to its cache, so a file that was damaged in place is damaged there too.
    """
    installer = usual_installer(environment)
    start = _start_of_install(environment, installer, [name])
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


def _start_of_install(
    environment: Environment, installer: Installer, names: Collection[str]
) -> str:
    if installer == "uv":
        return line(environment, uv(), "pip", "install", "--python", environment.executable)
    start = line(environment, environment.executable, "-m", "pip", "install")
    if _is_in_user_site(environment, names):
        start += " --user"
    return start


def _is_in_user_site(environment: Environment, names: Collection[str]) -> bool:
    """Whether one of these packages was installed with --user."""
    if environment.user_site is None:
        return False
    return not installed_packages([environment.user_site]).keys().isdisjoint(names)


def with_obstacles(environment: Environment, name: str, remedy: Remedy) -> Remedy:
    """Add to a remedy for the package `name` why its installer would fail in this environment."""
    command = remedy.command
    if not re.search(r" pip (un)?install ", command):
        return remedy
    notes = [remedy.note]
    if "install --python " in command and _is_in_user_site(environment, [name, "torch"]):
        command = ""
        notes.append(f"Use pip with --user, since uv does not see {environment.user_site}.")
    if environment.is_externally_managed:
        notes.append(
            "This Python is externally managed, so installers refuse to change it. "
            "Use a virtual environment, or add --break-system-packages at your own risk."
        )
    return replace(remedy, command=command, note=" ".join(filter(None, notes)))
