"""The kinds of value that a setting can hold: how each is read, and how it is described."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import LATEST, cuda_libraries, split_version
from gpuwheel.core.versions import Python, Release, parse_cuda, parse_rocm
from gpuwheel.settings import versions
from gpuwheel.settings.selector import AXES, Selector, parse_test
from gpuwheel.settings.template import Template
from gpuwheel.settings.versions import PRODUCT_NAMES


@dataclass(frozen=True)
class Kind:
    """A kind of value, with its name in the reference and its JSON Schema.

    `read` takes what TOML gave, in which every float is the text that was typed. It returns the
    parsed value, or raises ValueError with a message for the user.
    """

    name: str
    read: Callable[[Any], Any]
    schema: dict[str, Any]
    # If the value is made of tables, this is their model. The loader reads them itself, so that
    # each of their keys has its own place, and then gives them to `read`.
    model: Any = None


def normal_key(key: str) -> str:
    """Return a key in lower case and with hyphens, however it was typed."""
    return key.strip().lower().replace("_", "-")


def normal_name(name: str) -> str:
    """Compose the accents of a name. macOS and some editors write é as two characters."""
    return unicodedata.normalize("NFC", name)


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    """Return the message for an unknown word, with the closest choice if there is one."""
    import difflib  # It is slow to import, and only errors need it.

    message = f"unknown {what} {word!r}"
    close = difflib.get_close_matches(normal_key(word), list(choices), n=1)
    if close:
        message += f"; did you mean {close[0]!r}?"
    return message


def _describe(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return "a list"
    return repr(value)


def as_list(value: object) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [value]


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
    """Return a text, a number or a boolean as text."""
    if isinstance(value, bool):
        return str(value).lower()
    return _text(value)


def literal(text: str) -> str:
    """Check text that goes into a workflow, where GitHub would evaluate any expression in it."""
    if "${{" in text:
        raise ValueError(
            "settings cannot hold an expression, ${{ … }}; "
            "a script finds the run's values in $GITHUB_*"
        )
    if not text.replace("\t", " ").isprintable():
        raise ValueError(f"{text!r} holds a line break or another character that cannot be seen")
    return text


def _boolean(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise ValueError(f"expected true or false, not {_describe(value)}")
    return word == "true"


def _booleans(value: object) -> tuple[bool, ...]:
    return tuple(dict.fromkeys(map(_boolean, as_list(value))))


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
    if len(types) == 1:
        return {"type": types[0]}
    return {"type": list(types)}


def _list_schema(item: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item}]}


_TEXT_SCHEMA = _scalar_schema("string", "number")
_WORD_SCHEMA = _scalar_schema("string", "number", "boolean")


def text_as(name: str, parse: Callable[[str], object]) -> Kind:
    """Return the kind of a text that `parse` turns into a value."""
    return Kind(name, lambda value: parse(_text(value)), _TEXT_SCHEMA)


def choice(*words: str) -> Kind:
    """Return the kind of a text that must be one of `words`."""

    def read(value: object) -> str:
        word = normal_key(_text(value))
        if word not in words:
            raise ValueError(f"expected {' or '.join(map(repr, words))}, not {_describe(value)}")
        return word

    return Kind(" or ".join(f'`"{word}"`' for word in words), read, {"enum": list(words)})


def list_of(name: str, item: Kind) -> Kind:
    """Return the kind of a list. A single item may be written without the brackets."""

    def read(value: object) -> tuple[object, ...]:
        return tuple(map(item.read, as_list(value)))

    return Kind(name, read, _list_schema(item.schema))


def axis(name: str, parse: Callable[[str], Sequence[object]], product_name: str = "") -> Kind:
    """Return the kind of a matrix axis, whose values have no repeats.

    One text may hold several words, and `parse` may give several values for one, such as a range.
    `product_name` is a pattern for a word that may stand before a version, as in `CUDA 12.8`.
    """

    def read(value: object) -> tuple[object, ...]:
        words = []
        for item in as_list(value):
            words += versions.split_words(_text(item), product_name)
        values: list[object] = []
        for word in words:
            values += parse(word)
        return tuple(dict.fromkeys(values))

    return Kind(name, read, _list_schema(_TEXT_SCHEMA))


def _torches(value: object) -> tuple[object, ...]:
    name = PRODUCT_NAMES["torch"]
    torches = axis("versions", versions.parse_torches, name).read(value)
    words = axis("words", lambda word: [word], name).read(value)
    if any(map(versions.is_open, words)):
        return versions.OpenTorches(torches)
    return tuple(torches)


def not_empty(kind: Kind) -> Kind:
    """Return a kind that refuses an empty list.

    Otherwise an unset shell variable in a flag would bring back the default unnoticed.
    """

    def read(value: object) -> object:
        values = kind.read(value)
        if not values:
            raise ValueError("expected at least one value")
        return values

    return Kind(kind.name, read, kind.schema)


def _torch_cuda(text: str) -> str | Release:
    word = normal_key(text)
    if word in ("exact", "nearest"):
        return word
    try:
        return parse_cuda(text).series
    except ValueError:
        raise ValueError(f"expected 'exact', 'nearest' or a CUDA version, not {text!r}") from None


def _abi3(value: object) -> bool | Python:
    if str(value).lower() in ("true", "false"):
        return _boolean(value)
    return Python.parse(_text(value))


def _targets(value: object) -> Targets:
    return Targets.parse(" ".join(map(_text, as_list(value))))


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
    # Spaces around a sign would split `nccl >= 2.28` into several words.
    texts = [re.sub(r"\s*([<>=!~]+)\s*", r"\1", _text(text)) for text in as_list(value)]
    return axis("names", _library).read(texts)


def _template(text: str) -> Template:
    template = Template.parse(text)
    if "wheel" in template.fields:
        raise ValueError("{wheel} has a value in `after-build` only")
    return template


def _requirement(text: str) -> Template:
    from packaging.requirements import InvalidRequirement, Requirement  # It is slow to import.

    template = _template(text)
    try:
        Requirement(template.render(dict.fromkeys(template.fields, "1")))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement such as 'numpy>=2'") from None
    return template


def _package_name(text: str) -> str:
    from packaging.utils import InvalidName, canonicalize_name  # It is slow to import.

    try:
        return canonicalize_name(text.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"{text!r} is not a package's name; a version goes in `source`") from None


def _selector(value: object) -> Selector:
    axes = {}
    for key, patterns in as_table(value).items():
        name = normal_key(key).replace("platforms", "platform")
        if name not in AXES:
            raise ValueError(unknown("axis", key, AXES))
        texts = []
        for text in map(as_word, as_list(patterns)):
            if name in PRODUCT_NAMES:  # A selector takes versions as their axis does.
                texts += versions.split_alternatives(text, PRODUCT_NAMES[name])
            else:
                texts.append(text)
        axes[name] = [parse_test(name, text) for text in texts]
    return Selector(axes)


def variables(parse: Callable[[str], Template]) -> Kind:
    """Return the kind of a table of environment variables, whose values `parse` reads."""

    def read(value: object) -> dict[str, Template]:
        table = as_table(value)
        for name in table:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a variable's name")
        return {name: parse(as_word(text)) for name, text in table.items()}

    schema = {"type": "object", "additionalProperties": _WORD_SCHEMA}
    return Kind("table of templates", read, schema)


def _config_settings(value: object, prefix: str = "") -> dict[str, tuple[Template, ...]]:
    flat: dict[str, tuple[Template, ...]] = {}
    for key, item in as_table(value).items():
        if isinstance(item, dict):  # TOML reads an unquoted cmake.args as nested tables.
            flat |= _config_settings(item, f"{prefix}{key}.")
        else:
            flat[prefix + key] = tuple(_template(as_word(text)) for text in as_list(item))
    return flat


BOOLEAN = Kind("boolean", _boolean, _scalar_schema("boolean"))
BOOLEANS = Kind("booleans", _booleans, _list_schema(BOOLEAN.schema))
COUNT = Kind("whole number", _count, {"type": "integer", "minimum": 0})
POSITIVE = Kind(COUNT.name, _positive, {"type": "integer", "minimum": 1})
TEXT = text_as("text", str)
NAME = text_as("text", normal_name)
PACKAGE_NAME = text_as("text", _package_name)
LITERAL_NAME = text_as("text", lambda text: literal(normal_name(text)))
LABELS = list_of("labels", LITERAL_NAME)
GLOBS = axis("names or globs", lambda name: [name])
TEMPLATE = text_as("template", _template)
COMMANDS = list_of("shell commands (templates)", TEMPLATE)
WHEEL_COMMANDS = list_of(COMMANDS.name, text_as("template", Template.parse))
REQUIREMENTS = list_of("requirements (templates)", text_as("requirement", _requirement))
PYTHONS = not_empty(axis("versions", versions.parse_pythons, PRODUCT_NAMES["python"]))
TORCHES = Kind("versions", _torches, _list_schema(_TEXT_SCHEMA))
CUDAS = axis("versions", versions.parse_cudas, PRODUCT_NAMES["cuda"])
ROCMS = axis("versions", lambda text: [parse_rocm(text)], PRODUCT_NAMES["rocm"])
PLATFORMS = not_empty(axis("names", lambda text: [Platform.parse(text)]))
TOOLKIT = text_as("version", versions.parse_toolkit)
TORCH_CUDA = text_as('`"exact"`, `"nearest"` or a version', _torch_cuda)
LIBRARIES = Kind("names", _libraries, _list_schema(_TEXT_SCHEMA))
ABI3 = Kind("boolean or version", _abi3, _WORD_SCHEMA)
TARGETS = Kind("architectures", _targets, _list_schema(_TEXT_SCHEMA))
SELECTOR = Kind(
    "selector",
    _selector,
    {
        "type": "object",
        "properties": dict.fromkeys(AXES, _list_schema(_WORD_SCHEMA)),
        "additionalProperties": False,
    },
)
VARIABLES = variables(_template)
CONFIG_SETTINGS = Kind("table of templates", _config_settings, {"type": "object"})
