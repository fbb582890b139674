"""Tells when setuptools need not be asked what else a build requires.

setuptools answers that question by running setup.py, which imports torch. That takes longer than
the rest of a cached build. Yet the answer is only what setup.py gives as `setup_requires`.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuwheel.sources.project import read_pyproject

_BACKENDS = ("setuptools.build_meta", "setuptools.build_meta:__legacy__")
_READ_BY_SCRIPTS = (".py", ".cfg", ".ini", ".toml", ".json", ".yaml", ".yml")
_ASKING = re.compile(rb"setup[-_]requires|fetch_build_eggs")
# The question runs the command egg_info, and a project's own one may prepare the build.
_OWN_EGG_INFO = re.compile(rb"""["']egg_info["']|\begg_info\s*=""")
_SETUPTOOLS = ("setuptools", "pkg_resources")


def may_require_more(project: Path, source: Path, site: Path) -> bool:
    """Whether the backend might name a requirement, or the project might count on being asked.

    `source` is the whole tree that holds `project`. The build requirements are installed in `site`.
    They are searched too, since one such as scikit-build wraps `setup()`.
    """
    build_system = read_pyproject(project).get("build-system", {})
    if build_system.get("build-backend", _BACKENDS[0]) not in _BACKENDS:
        return True
    if "backend-path" in build_system:
        return True
    try:
        for text in _texts(source, without=()):
            if _ASKING.search(text) or _OWN_EGG_INFO.search(text):
                return True
        return any(map(_ASKING.search, _texts(site, without=_SETUPTOOLS)))
    except OSError:
        return True


def _texts(top: Path, without: Collection[str]) -> Iterator[bytes]:
    """Yield each script and settings file below `top`, except in the folders named `without`."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name not in without]
        for name in names:
            if name.endswith(_READ_BY_SCRIPTS):
                yield Path(folder, name).read_bytes()
