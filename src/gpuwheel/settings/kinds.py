"""The kinds of value that a setting can hold: how each is read, and how it is described."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuwheel.core import compat
from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import LATEST, cuda_libraries, split_version
from gpuwheel.core.versions import Python, Range, Release, Torch, parse_cuda, parse_rocm
from gpuwheel.settings.selector import AXES, TORCH_BUILD, Selector, parse_test
from gpuwheel.settings.template import Template

_TITLES = {"python": "c?python", "torch": "(py)?torch", "cuda": "cuda", "rocm": "rocm"}


@dataclass(frozen=True)
class Kind:
    """`read` takes what TOML gave, with every float as the text that was typed, and raises ValueError."""

    name: str
    read: Callable[[Any], Any]
    schema: dict[str, Any]
    model: Any = None  # of each table, where the loader reads tables and gives them to `read`


def normal_key(key: str) -> str:
    return key.strip().lower().replace("_", "-")


def normal_name(name: str) -> str:
    """Compose the accents of a name. macOS and some editors write é as two characters."""
    return unicodedata.normalize("NFC", name)


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    import difflib  # only errors need it

    close = difflib.get_close_matches(normal_key(word), list(choices), n=1)
    return f"unknown {what} {word!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def _describe(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (
        "a table"
        if isinstance(value, dict)
        else "a list"
        if isinstance(value, list)
        else repr(value)
    )


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table, not {_describe(value)}")
    return value


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"expected text, not {_describe(value)}")
    if "\0" in str(value):
        raise ValueError("text cannot hold a NUL character")
    return str(value)


def as_word(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else _text(value)


def literal(text: str) -> str:
    """Text for a workflow, where GitHub evaluates an expression wherever it stands."""
    if "${{" in text:
        raise ValueError(
            "settings cannot hold an expression, ${{ … }}; a script finds the run's values in $GITHUB_*"
        )
    if not text.replace("\t", " ").isprintable():
        raise ValueError(f"{text!r} holds a line break or another character that cannot be seen")
    return text


def _boolean(value: object) -> bool:
    if str(value).strip().lower() not in ("true", "false"):
        raise ValueError(f"expected true or false, not {_describe(value)}")
    return str(value).strip().lower() == "true"


def _count(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]+", text):
        raise ValueError(f"expected a whole number, not {_describe(value)}")
    if len(text) > 9:
        raise ValueError(f"{text[:20]} is too large")
    return int(text)


def _positive(value: object) -> int:
    number = _count(value)
    if number == 0:
        raise ValueError("it cannot be zero")
    return number


def _scalar_schema(*types: str) -> dict[str, Any]:
    return {"type": list(types) if len(types) > 1 else types[0]}


def _list_schema(item: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def text_as(name: str, parse: Callable[[str], object]) -> Kind:
    return Kind(name, lambda value: parse(_text(value)), _scalar_schema("string", "number"))


def choice(*words: str) -> Kind:
    def read(value: object) -> str:
        if (word := normal_key(_text(value))) not in words:
            raise ValueError(f"expected {' or '.join(map(repr, words))}, not {_describe(value)}")
        return word

    return Kind(" or ".join(f'`"{word}"`' for word in words), read, {"enum": list(words)})


def list_of(name: str, item: Kind) -> Kind:
    """A list, for which a single item may stand."""
    return Kind(
        name, lambda value: tuple(map(item.read, as_list(value))), _list_schema(item.schema)
    )


def axis(name: str, parse: Callable[[str], Sequence[object]], title: str = "") -> Kind:
    """The values of a matrix axis, without repeats. One text may hold several, and a range stands for many.

    `title` is a pattern for a word that may stand before a version, as in `CUDA 12.8` and `torch>=2.9`.
    """

    def read(value: object) -> tuple[object, ...]:
        words = [word for text in as_list(value) for word in _words(_text(text), title)]
        return tuple(dict.fromkeys(parsed for word in words for parsed in parse(word)))

    return Kind(name, read, _list_schema(_scalar_schema("string", "number")))


def not_empty(kind: Kind) -> Kind:
    """For an axis with a default, which an unset shell variable in a flag must not bring back unnoticed."""

    def read(value: object) -> object:
        if not (values := kind.read(value)):
            raise ValueError("expected at least one value")
        return values

    return Kind(kind.name, read, kind.schema)


def _words(text: str, title: str) -> list[str]:
    """Drop `title`, and split at commas and spaces, except between the bounds of a range."""
    if title:
        text = re.sub(rf"(?i)\b(?:{title})\s*(?=[<>!~]|==|\s[0-9])", "", text)
    bound = r"(?:[<>]=?|[!~]=)\s*[^,;\s<>]+"
    return re.findall(rf"{bound}(?:[\s,]*{bound})*|[^,;\s]+", re.sub(r"==\s+", "==", text))


def _in_range(text: str, known: Iterable[Release]) -> list[Release]:
    bounds = Range.parse(text)
    if not (found := [release for release in known if release in bounds]):
        raise ValueError(f"no known version is in the range {text!r}")
    return found


def _pythons(text: str) -> list[Python]:
    known = compat.known_pythons()
    if Range.is_one(text):
        return [Python(release.parts[1]) for release in _in_range(text, (p.release for p in known))]
    if (python := Python.parse(text)) < known[0]:
        raise ValueError(f"Python {python} is too old: the oldest is {known[0]}")
    return [python]


def _torches(text: str) -> list[Torch]:
    text = text.lower()
    version, plus, build = text.partition("+")
    if plus and not TORCH_BUILD.fullmatch(build):
        raise ValueError(
            f"{text!r} is not one of PyTorch's builds, such as 2.8.0+cu128; for a vendor's, use --match"
        )
    if plus:
        return [replace(torch, build=build) for torch in _torches(version)]
    releases = compat.torch_releases()
    if text == "latest":
        return [Torch(False, releases[-1].series)]
    if Range.is_one(text) and not text.startswith("=="):
        newest = {release.series: release for release in releases}
        chosen = {release.series: release for release in _in_range(text, releases)}
        return [Torch(False, series if r == newest[series] else r) for series, r in chosen.items()]
    if compat.torch_facts(torch := Torch.parse(text)) is None:
        raise ValueError(
            f"gpuwheel has no torch {torch}: it knows {releases[0].series} to {releases[-1].series}"
        )
    return [torch]


def _toolkit(text: str) -> Release:
    if compat.cuda_facts(release := parse_cuda(text)) is None:
        raise ValueError(
            f"gpuwheel has no CUDA {release}: it knows {', '.join(map(str, compat.cuda_series()))}"
        )
    return release


def _cudas(text: str) -> list[Release]:
    if re.fullmatch(
        r"==[0-9]+(\.[0-9]+){1,2}", text
    ):  # one release, which may be a patch or newer than the data
        text = text.removeprefix("==")
    return _in_range(text, compat.cuda_series()) if Range.is_one(text) else [_toolkit(text)]


def _torch_cuda(text: str) -> str | Release:
    if (word := normal_key(text)) in ("exact", "nearest"):
        return word
    try:
        return parse_cuda(text).series
    except ValueError:
        raise ValueError(f"expected 'exact', 'nearest' or a CUDA version, not {text!r}") from None


def _abi3(value: object) -> bool | Python:
    return (
        _boolean(value) if str(value).lower() in ("true", "false") else Python.parse(_text(value))
    )


def _library(text: str) -> list[str]:
    typed, version = split_version(text.lower())
    name = normal_key(typed).removeprefix("lib").replace("cublaslt", "cublas")
    if name not in cuda_libraries():
        raise ValueError(unknown("CUDA library", text[: len(typed)] or text, cuda_libraries()))
    if version and not cuda_libraries()[name].separate:
        raise ValueError(f"{name} comes with the toolkit, so `toolkit` chooses its version")
    if version not in ("", LATEST) and not re.fullmatch(r"(>=|==)\d+(\.\d+)*", version):
        raise ValueError(
            f"expected {name}>=VERSION, {name}==VERSION or {name}{LATEST}, not {text!r}"
        )
    return [name + version]


def _libraries(value: object) -> object:
    texts = [re.sub(r"\s*([<>=!~]+)\s*", r"\1", _text(text)) for text in as_list(value)]
    return axis("names", _library).read(texts)


def _template(text: str) -> Template:
    if "wheel" in (template := Template.parse(text)).fields:
        raise ValueError("{wheel} has a value in `after-build` only")
    return template


def _requirement(text: str) -> Template:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    template = _template(text)
    try:
        Requirement(template.render(dict.fromkeys(template.fields, "1")))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement such as 'numpy>=2'") from None
    return template


def _alternatives(text: str, title: str) -> list[str]:
    """Split a selector's text as an axis would, but keep a whole range such as ==2.9.*,!=2.9.0."""
    if "[" in text:  # a glob's brackets may hold a comma
        return [text]
    words = _words(text, title)
    is_range = all(map(Range.is_one, words))
    if is_range and not all(word.startswith("==") for word in words):
        return [",".join(words)]
    return words or [text]


def _selector(value: object) -> Selector:
    axes = {}
    for key, patterns in as_table(value).items():
        if (name := normal_key(key).replace("platforms", "platform")) not in AXES:
            raise ValueError(unknown("axis", key, AXES))
        texts = list(map(as_word, as_list(patterns)))
        if name in _TITLES:  # versions are written as on their axis, and an empty text is an error
            texts = [word for text in texts for word in _alternatives(text, _TITLES[name])]
        axes[name] = [parse_test(name, text) for text in texts]
    return Selector(axes)


def variables(parse: Callable[[str], Template]) -> Kind:
    def read(value: object) -> dict[str, Template]:
        for name in as_table(value):
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a variable's name")
        return {name: parse(as_word(text)) for name, text in as_table(value).items()}

    return Kind("table of templates", read, {"type": "object", "additionalProperties": _LOOSE})


def _config_settings(value: object, prefix: str = "") -> dict[str, tuple[Template, ...]]:
    flat: dict[str, tuple[Template, ...]] = {}
    for key, item in as_table(value).items():
        if isinstance(item, dict):  # TOML reads an unquoted cmake.args as nested tables
            flat |= _config_settings(item, f"{prefix}{key}.")
        else:
            flat[prefix + key] = tuple(_template(as_word(text)) for text in as_list(item))
    return flat


_LOOSE = _scalar_schema("string", "number", "boolean")

BOOLEAN = Kind("boolean", _boolean, _scalar_schema("boolean"))
BOOLEANS = Kind(
    "booleans",
    lambda value: tuple(dict.fromkeys(map(_boolean, as_list(value)))),
    _list_schema(BOOLEAN.schema),
)
COUNT = Kind("whole number", _count, {"type": "integer", "minimum": 0})
POSITIVE = Kind(COUNT.name, _positive, {"type": "integer", "minimum": 1})
TEXT = text_as("text", str)
NAME = text_as("text", normal_name)
LITERAL_NAME = text_as("text", lambda text: literal(normal_name(text)))
LABELS = list_of("labels", LITERAL_NAME)
GLOBS = axis("names or globs", lambda name: [name])
TEMPLATE = text_as("template", _template)
COMMANDS = list_of("shell commands (templates)", TEMPLATE)
WHEEL_COMMANDS = list_of(COMMANDS.name, text_as("template", Template.parse))
REQUIREMENTS = list_of("requirements (templates)", text_as("requirement", _requirement))
PYTHONS = not_empty(axis("versions", _pythons, _TITLES["python"]))
TORCHES = axis("versions", _torches, _TITLES["torch"])
CUDAS = axis("versions", _cudas, _TITLES["cuda"])
ROCMS = axis("versions", lambda text: [parse_rocm(text)], _TITLES["rocm"])
PLATFORMS = not_empty(axis("names", lambda text: [Platform.parse(text)]))
TOOLKIT = text_as("version", _toolkit)
TORCH_CUDA = text_as('`"exact"`, `"nearest"` or a version', _torch_cuda)
LIBRARIES = Kind("names", _libraries, _list_schema(_scalar_schema("string", "number")))
ABI3 = Kind("boolean or version", _abi3, _LOOSE)
TARGETS = Kind(
    "architectures",
    lambda value: Targets.parse(" ".join(map(_text, as_list(value)))),
    _list_schema(_scalar_schema("string", "number")),
)
SELECTOR = Kind(
    "selector",
    _selector,
    {
        "type": "object",
        "properties": dict.fromkeys(AXES, _list_schema(_LOOSE)),
        "additionalProperties": False,
    },
)
VARIABLES = variables(_template)
CONFIG_SETTINGS = Kind("table of templates", _config_settings, {"type": "object"})
