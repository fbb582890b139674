"""How a model declares its keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gpuwheel.settings.kinds import Kind
from gpuwheel.settings.places import Place


@dataclass(frozen=True)
class Key:
    name: str
    kind: Kind
    doc: str

    @property
    def attribute(self) -> str:
        return self.name.replace("-", "_")


def key(kind: Kind, default: Any, doc: str) -> Any:
    return field(default_factory=lambda: default, metadata={"kind": kind, "doc": doc})


def keys_of(model: type) -> dict[str, Key]:
    keys = (Key(f.name.replace("_", "-"), **f.metadata) for f in fields(model) if f.metadata)
    return {key.name: key for key in keys}


@dataclass(frozen=True)
class Table:
    places: Mapping[str, Place] = field(default_factory=dict, compare=False, repr=False)

    def where(self, attribute: str) -> str:
        """The end of an error message that blames one setting."""
        return f" ({self.places[attribute]})" if attribute in self.places else ""


@dataclass(frozen=True)
class Item(Table):
    """One table with keys of its own, such as [ci] or a [[suites]]. Its `name`, if any, is unique in its list."""

    def problems(self) -> Iterator[tuple[str, str]]:
        """What is wrong between its keys: the attribute to blame, and the message."""
        yield from ()


def items(model: type[Item]) -> Kind:
    """The loader reads these itself, to give each key its own place."""
    properties = {
        name: {"description": key.doc, **key.kind.schema} for name, key in keys_of(model).items()
    }
    schema = {
        "type": "array",
        "items": {"type": "object", "properties": properties, "additionalProperties": False},
    }
    return Kind("tables", tuple, schema, model)


def single(model: type[Item]) -> Kind:
    def only(tables: Sequence[Item]) -> Item:
        if len(tables) != 1:
            raise ValueError("expected one table, under a heading with single brackets")
        return tables[0]

    return Kind("table", only, items(model).schema["items"], model)
