"""Makes the JSON Schema of the settings from their model."""

import json
import re
from typing import Any

from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Key, keys_of
from gpuwheel.settings.model import CellSettings, Settings

_PACKAGE_NAME = "The package's name. Default: the name in its `source`."


def schema_text() -> str:
    return json.dumps(_schema(), indent=2) + "\n"


def _object(properties: dict[str, Any], **more: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _definition(key: Key) -> dict[str, Any]:
    # A Markdown link leads nowhere from an editor's tooltip, so the page's path is spelled out.
    description = re.sub(r"\[([^]]+)\]\(([^)]+)\)", r"\1 (docs/\2)", key.doc)
    return {"description": description, **key.kind.schema}


def _schema() -> dict[str, Any]:
    definitions = {name: _definition(key) for name, key in keys_of(Settings).items()}
    override = {"select": kinds.SELECTOR.schema}
    for name in keys_of(CellSettings):
        override[name] = _ref(name)
    definitions["overrides"] = {
        "description": "Settings for the cells that `select` matches. Later ones win.",
        "type": "array",
        "items": _object(override, required=["select"]),
    }
    matrix = {name: _ref(name) for name in definitions}
    profiles = {
        "description": "Settings that `--profile NAME` applies on top of the others.",
        "type": "object",
        "additionalProperties": _object(matrix),
    }
    package = {name: ref for name, ref in matrix.items() if name != "ci"}
    package["name"] = {"description": _PACKAGE_NAME, **kinds.PACKAGE_NAME.schema}
    packages = {
        "description": "The packages of a fleet (docs/guides/fleet.md), each with its settings.",
        "type": "array",
        "items": {"anyOf": [{"type": "string"}, _object(package)]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gpuwheel.toml, or [tool.gpuwheel] in pyproject.toml",
        **_object(matrix | {"profiles": profiles, "packages": packages}),
        "$defs": definitions,
    }
