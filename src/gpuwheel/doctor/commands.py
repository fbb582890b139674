"""Commands that change an environment, as text for its user to run."""

import shlex
from typing import Literal

from gpuwheel.core.cell import Platform
from gpuwheel.core.environment import Environment

Installer = Literal["pip", "uv"]


def line(environment: Environment, *words: object) -> str:
    if environment.platform is not Platform.WIN_AMD64:
        return shlex.join(map(str, words))
    return " ".join(
        word if shlex.quote(plain := word.replace("\\", "/")) == plain else f'"{word}"'
        for word in map(str, words)
    )


def install(
    environment: Environment,
    *words: str,
    wheels_in: str = "",
    replacing: str = "",
    installer: Installer | None = None,
) -> str:
    """`replacing` names a package that an installer would keep, since its version is the one that is asked for.

    Nothing is removed before what replaces it has been fetched.
    """
    what = line(environment, wheels_in) + "/*.whl" if wheels_in else line(environment, *words)
    python = environment.executable
    if (installer or ("pip" if environment.has_pip else "uv")) == "uv":
        again = [f"--reinstall-package={replacing}"] if replacing else []
        return f"{line(environment, 'uv', 'pip', 'install', '--python', python, *again)} {what}"
    pip = line(environment, python, "-m", "pip", "install")
    # In one step, --force-reinstall would also fetch torch again, and perhaps another.
    return f"{pip} --force-reinstall --no-deps {what} && " * bool(replacing) + f"{pip} {what}"


def install_alone(environment: Environment, *words: str) -> str:
    """Over the installed copy, and without touching what it requires."""
    python = environment.executable
    start = (
        (python, "-m", "pip", "install")
        if environment.has_pip
        else ("uv", "pip", "install", "--python", python)
    )
    return line(environment, *start, "--force-reinstall", "--no-deps", *words)


def conda_install(environment: Environment, *specs: str) -> str:
    return line(
        environment,
        "conda",
        "install",
        "--prefix",
        environment.prefix,
        "--channel=conda-forge",
        *specs,
    )
