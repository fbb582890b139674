"""Lets pip's settings for package indexes apply to uv, which reads none of them.

Whatever the user has set for uv itself wins.
"""

import hashlib
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuwheel.core.files import replacing

_KEYS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host")
_UV_DEFAULT_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_UV_OTHER_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_TRUE = ("1", "true", "yes", "on", "y", "t")


def adopt_pip_settings(environ: MutableMapping[str, str]) -> None:
    """Set pip's variables from its files, and uv's default index from those.

    As variables, they also reach a build's own uv, and the gpuwheel in a container.
    """
    settings = _read_pip_files(environ)
    for key in _KEYS:
        if settings.get(key):
            value = " ".join(settings[key].split())
            environ.setdefault(f"PIP_{key.upper().replace('-', '_')}", value)
    if os.path.isfile(settings.get("client-cert", "")):  # noqa: PTH113 (never raises)
        environ.setdefault("PIP_CLIENT_CERT", settings["client-cert"])
    if settings.get("cert") and not environ.get("SSL_CERT_FILE"):
        with suppress(OSError):
            environ["SSL_CERT_FILE"] = str(_with_usual_certificates(Path(settings["cert"])))
    mirror = environ.get("PIP_INDEX_URL")
    if mirror and not _has_default_index(environ):
        environ["UV_INDEX_URL"] = mirror


def _with_usual_certificates(own: Path) -> Path:
    """Return a file with these and the public certificates. pip's may be for its mirror alone."""
    import certifi
    from platformdirs import user_cache_path

    bundle = Path(certifi.where()).read_bytes() + b"\n" + own.read_bytes()
    name = f"{hashlib.sha256(bundle).hexdigest()[:16]}.pem"
    file = user_cache_path("gpuwheel") / "certificates" / name
    if not file.is_file():
        with replacing(file) as temporary:
            temporary.write_bytes(bundle)
    return file


def further_index_options(environ: Mapping[str, str]) -> list[str]:
    """Return uv's options for pip's `extra-index-url`, `find-links` and `no-index`."""
    indexes = list(filter(_may_exist, environ.get("PIP_EXTRA_INDEX_URL", "").split()))
    links = list(filter(_may_exist, environ.get("PIP_FIND_LINKS", "").split()))
    options = [f"--find-links={_absolute(place)}" for place in links]
    if environ.get("PIP_NO_INDEX", "").lower() in _TRUE:
        options.append("--no-index")
    elif indexes:
        options += [f"--extra-index-url={_absolute(place)}" for place in indexes]
    if options and _has_any_index(environ):
        return []
    return options


def _may_exist(place: str) -> bool:
    """Whether this is no folder that is missing. pip passes over those, and uv would fail."""
    if place.startswith("file:"):
        place = unquote(urlsplit(place).path).removeprefix("/" if os.name == "nt" else "")
    return "://" in place or os.path.exists(_absolute(place))  # noqa: PTH110 (never raises)


def _absolute(place: str) -> str:
    if "://" in place or place.startswith("file:"):
        return place
    return os.path.abspath(os.path.expanduser(place))  # noqa: PTH100, PTH111 (never raise)


def _has_default_index(environ: Mapping[str, str]) -> bool:
    """Whether uv has been given an index in place of PyPI."""
    if any(map(environ.get, _UV_DEFAULT_INDEX)):
        return True
    for table in _uv_tables(environ):
        indexes = table.get("index")
        if table.get("index-url") or table.get("no-index"):
            return True
        if isinstance(indexes, list) and any(_is_default(index) for index in indexes):
            return True
    return False


def _is_default(index: object) -> bool:
    return isinstance(index, dict) and bool(index.get("default"))


def _has_any_index(environ: Mapping[str, str]) -> bool:
    """Whether uv has been told anything about indexes, besides what was taken from pip."""
    if any(map(environ.get, ("UV_DEFAULT_INDEX", *_UV_OTHER_INDEXES))):
        return True
    if environ.get("UV_INDEX_URL") not in (None, "", environ.get("PIP_INDEX_URL")):
        return True
    return any(key in table for table in _uv_tables(environ) for key in _UV_KEYS)


def _uv_tables(environ: Mapping[str, str]) -> Iterator[Mapping[str, object]]:
    """Yield the top of each of the user's uv.toml files, and its table for `uv pip`."""
    if environ.get("UV_CONFIG_FILE"):
        files = [Path(environ["UV_CONFIG_FILE"])]
    elif environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    else:
        folders = [*_system_folders(environ), Path("/etc"), _user_folder(environ)]
        files = [folder / "uv" / "uv.toml" for folder in folders]
    for file in files:
        with suppress(OSError, ValueError):  # uv reports a broken file itself.
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            yield table
            if isinstance(table.get("pip"), dict):
                yield table["pip"]


def _read_pip_files(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that `pip install` would take from its files."""
    files = [file for file in _pip_files(environ) if os.path.isfile(file)]  # noqa: PTH113
    if not files:
        return {}
    import configparser  # Every command comes through here.

    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in files:
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # pip refuses such a file too.
            continue
        for name in sections.keys() & set(parser.sections()):
            for key, value in parser.items(name):
                sections[name][key.removeprefix("--").replace("_", "-")] = str(value)
    return sections["global"] | sections["install"]


def _pip_files(environ: Mapping[str, str]) -> list[Path]:
    """Return pip's configuration files. A later one wins over an earlier one."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    name, old_folder = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    files = [folder / "pip" / name for folder in _system_folders(environ)]
    files.append(Path("/etc/pip.conf"))
    if not os.path.exists(chosen):  # noqa: PTH110 (never raises)
        files += [_home(environ) / old_folder / name, _user_folder(environ) / "pip" / name]
    files.append(Path(environ.get("VIRTUAL_ENV") or sys.prefix, name))
    if chosen:
        files.append(Path(chosen))
    return files


def _system_folders(environ: Mapping[str, str]) -> list[Path]:
    if os.name == "nt":
        return [Path(environ.get("PROGRAMDATA", "C:/ProgramData"))]
    return list(map(Path, (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")))


def _user_folder(environ: Mapping[str, str]) -> Path:
    variable = "APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME"
    return Path(environ.get(variable) or _home(environ) / ".config")


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 (never raises)
