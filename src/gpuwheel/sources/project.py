"""What a project says about itself, read without running any of it.

Every `plan` comes through here, so each slow parser is imported only for a project that needs it.
"""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

_BUILD_SCRIPTS = ("setup.py", "CMakeLists.txt", "meson.build")
_USES_TORCH = re.compile(
    r"(?m)^[^#\n]*(\b(import\s+([\w.]+,\s*)*|from\s+)torch\b|find_package\(\s*Torch\b)"
)
_LIMITS_TORCH = re.compile(r"""(?i)["']torch[ (]*[<>=!~]""")


@dataclass(frozen=True)
class Project:
    """The facts that a plan needs. Those that only a build would tell are empty."""

    name: str = ""
    version: str | None = None
    requires_python: "SpecifierSet | None" = None
    abi3: bool | Python = False  # a Python means that one and all later ones
    needs_torch: bool = False  # torch is among its build requirements
    mentions_torch: bool = False  # it needs torch, or a build script uses it without saying so
    is_abi_none: bool = False  # its tag is like py3-none, so it serves free-threaded Pythons too
    tag_is_in_setup_py: bool = False
    requires_torch: "SpecifierSet | None" = None  # the torches that its wheel is installed with


def project_folder(root: Path, subdirectory: str) -> Path:
    folder = (root / subdirectory).resolve()
    if not folder.is_relative_to(root.resolve()) or not folder.is_dir():
        raise UsageError(f"the source has no subdirectory {subdirectory!r}")
    return folder


def read_pyproject(folder: Path) -> dict[str, Any]:
    text = text_of(folder / "pyproject.toml")
    if "\0" in text:  # as in UTF-16
        raise UsageError(f"{folder / 'pyproject.toml'} is not UTF-8 text", "Save it as UTF-8.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # TOMLDecodeError, or a limit of the parser
        raise UsageError(f"{folder / 'pyproject.toml'} is not valid TOML: {error}") from None


def read_project(folder: Path) -> Project:
    pyproject = read_pyproject(folder)
    info = _headers(text_of(folder / "PKG-INFO"))
    requires = lookup(pyproject, "build-system", "requires")
    name = lookup(pyproject, "project", "name") or info.get("name")
    version = lookup(pyproject, "project", "version") or info.get("version")
    needs_torch = "torch" in map(requirement_name, requires if isinstance(requires, list) else ())
    scripts = (text_of(folder / script) for script in _BUILD_SCRIPTS)
    pythons = lookup(pyproject, "project", "requires-python") or info.get("requires-python")
    declared = _declared_tag(pyproject, folder)
    scripted = _scripted_tag(text_of(folder / "setup.py"), pyproject)
    tag = scripted or declared
    return Project(
        name=requirement_name(name or "".join(setup_argument(folder, "name"))),
        version=version if isinstance(version, str) else None,
        requires_python=specifier_of(pythons),
        abi3=_served_pythons(tag),
        needs_torch=needs_torch,
        mentions_torch=needs_torch or any(map(_USES_TORCH.search, scripts)),
        is_abi_none=tag.startswith("py"),
        tag_is_in_setup_py=bool(scripted) and scripted != declared,
        requires_torch=_required_torch(pyproject, folder),
    )


def _required_torch(pyproject: dict[str, Any], folder: Path) -> "SpecifierSet | None":
    """Return the project's unconditional limits on torch, without builds such as +cu128.

    PKG-INFO is not read, since a script may have computed it from the torch that made the sdist.
    """
    requirements = lookup(pyproject, "project", "dependencies")
    if requirements is None and _LIMITS_TORCH.search(text_of(folder / "setup.py")):
        requirements = setup_argument(folder, "install_requires")
    if not isinstance(requirements, list):
        return None
    limits = []
    for text in map(str, requirements):
        if requirement_name(text) == "torch" and ";" not in text:
            limits += re.findall(r"[<>=!~]=?\s*\d[\w.*]*", text)
    return specifier_of(",".join(limits))


def setup_argument(folder: Path, keyword: str) -> list[str]:
    """Return the literal texts that setup.py gives to `setup()` for this keyword."""
    script = text_of(folder / "setup.py")
    if keyword not in script:
        return []
    from gpuwheel.sources.setup_py import SetupScript

    return SetupScript(script).argument_texts(keyword)


def allows_python(allowed: "SpecifierSet | None", python: Python) -> bool:
    """Whether `requires-python` allows any patch release of this Python."""
    return allowed is None or any(f"{python.release}.{patch}" in allowed for patch in range(30))


def has_project(folder: Path) -> bool:
    """Whether the folder has a file that a build frontend starts from."""
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def requirement_name(text: str) -> str:
    """Return the normalised name that `text` starts with, or an empty text."""
    match = re.match(r"\s*([A-Za-z0-9][A-Za-z0-9._-]*)\s*($|[\[(<>=!~;@])", str(text))
    if not match:
        return ""
    return re.sub(r"[-_.]+", "-", match[1]).lower()


def _headers(text: str) -> dict[str, str]:
    if not text:
        return {}
    from email.parser import HeaderParser

    return {name.lower(): value for name, value in HeaderParser().parsestr(text).items()}


def specifier_of(text: object) -> "SpecifierSet | None":
    if not text:
        return None
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    with suppress(InvalidSpecifier):  # the backend reports this better
        return SpecifierSet(str(text))
    return None


def _bdist_wheel_options(setup_cfg: str) -> dict[str, str]:
    if "bdist_wheel" not in setup_cfg:
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(setup_cfg)
        return dict(parser.items("bdist_wheel"))
    return {}


def _declared_tag(pyproject: dict[str, Any], folder: Path) -> str:
    """Return cp312 or cp3 for an abi3 wheel, py39 or py3 for one with no ABI, or else nothing."""
    scikit_build = lookup(pyproject, "tool", "scikit-build")
    tag = lookup(scikit_build, "wheel", "py-api")
    if tag:
        overrides = lookup(scikit_build, "overrides")
        if isinstance(overrides, list) and any(_may_change(tag, each) for each in overrides):
            return ""
        return str(tag)
    meson = lookup(pyproject, "tool", "meson-python")
    if lookup(meson, "limited-api") is True:
        return "" if "allow_limited_api=false" in str(lookup(meson, "args")) else "cp3"
    options = lookup(pyproject, "tool", "distutils", "bdist_wheel")
    options = options or _bdist_wheel_options(text_of(folder / "setup.cfg"))
    return str(lookup(options, "py-limited-api") or lookup(options, "py_limited_api") or "")


def _may_change(tag: object, override: object) -> bool:
    """Whether an override of scikit-build-core may give another tag to a Python that has a GIL."""
    if lookup(override, "wheel", "py-api") in (None, tag):
        return False
    is_free_threaded = lookup(override, "if") in ({"abi-flags": "t"}, {"abi-flags": "^t$"})
    return not (is_free_threaded and str(tag).startswith("cp"))


def _scripted_tag(setup_py: str, pyproject: dict[str, Any]) -> str:
    """Return the tag that setup.py fixes, in the same spelling."""
    backend = str(lookup(pyproject, "build-system", "build-backend") or "setuptools")
    if "bdist_wheel" not in setup_py or not backend.startswith("setuptools"):
        return ""
    from gpuwheel.sources.setup_py import SetupScript

    python, abi = SetupScript(setup_py).wheel_tag() or ("", "")
    # A wheel that is tagged cp312-none is for that Python alone.
    if (python[:2], abi) in (("cp", "abi3"), ("py", "none")):
        return python
    return ""


def _served_pythons(tag: str) -> bool | Python:
    with suppress(ValueError):
        return Python.parse(tag)
    return tag == "cp3" or tag.startswith("py")


def lookup(table: Any, *keys: str) -> Any:
    """Return the value below `keys` in nested tables, or None if any of them is missing."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def text_of(file: Path) -> str:
    """Return the text of `file`, or an empty one if there is no such file."""
    if not file.is_file():
        return ""
    return file.read_text(encoding="utf-8-sig", errors="replace")
