"""The parts with which a model, which is a dataclass, declares its keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gpuwheel.settings.kinds import Kind
from gpuwheel.settings.places import Place


@dataclass(frozen=True)
class Key:
    """One key of the settings. `doc` is its text in the reference and in the JSON Schema."""

    name: str
    kind: Kind
    doc: str

    @property
    def attribute(self) -> str:
        return self.name.replace("-", "_")


def key(kind: Kind, default: Any, doc: str) -> Any:
    """Return a dataclass field that is a key of the settings."""
    return field(default_factory=lambda: default, metadata={"kind": kind, "doc": doc})


def keys_of(model: type) -> dict[str, Key]:
    """Return a model's keys by the names that they have in a settings file."""
    keys = {}
    for model_field in fields(model):
        if model_field.metadata:
            name = model_field.name.replace("_", "-")
            keys[name] = Key(name, **model_field.metadata)
    return keys


@dataclass(frozen=True)
class Table:
    """The base of all models. It remembers where each attribute was set."""

    places: Mapping[str, Place] = field(default_factory=dict, compare=False, repr=False)

    def where(self, attribute: str) -> str:
        """Return the end of an error message, such as " (gpuwheel.toml:3, cuda)"."""
        if attribute not in self.places:
            return ""
        return f" ({self.places[attribute]})"


@dataclass(frozen=True)
class Item(Table):
    """A table with keys of its own, such as [ci] or one [[suites]].

    If it has a `name`, that must be unique in its list.
    """

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yield what is wrong with its keys taken together: an attribute and a message for each."""
        yield from ()


def items(model: type[Item]) -> Kind:
    """Return the kind of a list of tables, such as [[suites]]."""
    return Kind("tables", tuple, {"type": "array", "items": _table_schema(model)}, model)


def single(model: type[Item]) -> Kind:
    """Return the kind of exactly one table, such as [ci]."""

    def only(tables: Sequence[Item]) -> Item:
        if len(tables) != 1:
            raise ValueError("expected one table, under a heading with single brackets")
        return tables[0]

    return Kind("table", only, _table_schema(model), model)


def _table_schema(model: type[Item]) -> dict[str, Any]:
    properties = {}
    for name, model_key in keys_of(model).items():
        properties[name] = {"description": model_key.doc, **model_key.kind.schema}
    return {"type": "object", "properties": properties, "additionalProperties": False}
