"""The monitor file's JSON Schema and its reference page, both made from the settings themselves."""

import ast
import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from reliax.config.monitor import Monitor
from reliax.config.section import Section

_INTRODUCTION = """# The monitor file

One YAML file describes one model. An unknown key is an error, and paths are relative to the file.
`reliax init FILE` drafts one, and `reliax check MONITOR.yaml` tries it.
[Feeds](feeds.md) says how data is read.

For completion in an editor, use [monitor.schema.json](monitor.schema.json), which `reliax schema` prints.
`reliax schema --markdown` prints this page: change the settings' docstrings, not the page.
"""
_KINDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


class _WithDocstrings(GenerateJsonSchema):
    """Pydantic can read the settings' docstrings itself, but then does so at the start of every command."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for block in reversed(schema["cls"].__mro__[: schema["cls"].__mro__.index(Section)]):
            for lines in pairwise(ast.parse(inspect.getsource(block)).body[0].body):  # type: ignore[attr-defined]
                match lines:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found["properties"].get(name, {})["description"] = inspect.cleandoc(text)
        return found

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


class _AsYamlWritesIt(_WithDocstrings):
    """An editor reads `bad_value: 2` as a number, where Reliax reads it as text."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": ["string", "number", "boolean"]}


def json_schema() -> str:
    schema = Monitor.model_json_schema(schema_generator=_AsYamlWritesIt)
    return json.dumps({"$schema": _AsYamlWritesIt.schema_dialect, **schema}, indent=2) + "\n"


def reference_page() -> str:
    schema = Monitor.model_json_schema(schema_generator=_WithDocstrings)
    return "\n".join([_INTRODUCTION, *_sections("", schema, schema["$defs"], {})])


def _sections(
    path: str, block: dict[str, Any], definitions: dict[str, Any], shown: dict[str, str]
) -> Iterator[str]:
    """`shown` gives the section in which each row so far stands, so that none is repeated."""
    yield f"## `{path}`\n\n{block['description']}\n" if path else "## Top level\n"
    yield "| Setting | Value | Default | Meaning |\n|---|---|---|---|"
    inner, repeated = {}, defaultdict(list)
    for name, setting in block["properties"].items():
        shape, meaning = _when_set(setting), setting.get("description", "")
        default = "required" if name in block.get("required", ()) else _default(setting.get("default"))
        if "$ref" in shape:
            full_name = f"{path}.{name}".lstrip(".")
            inner[full_name] = definitions[shape["$ref"].rpartition("/")[2]]
            value = f"[block](#{full_name.replace('.', '')})"
        else:
            value = _kind(shape)
            if reference := shape.get("additionalProperties", {}).get("$ref"):
                inner[f"{path}.{name}.NAME".lstrip(".")] = definitions[reference.rpartition("/")[2]]
            elif reference := shape.get("items", {}).get("$ref"):
                inner[f"{path}.{name}".lstrip(".")] = definitions[reference.rpartition("/")[2]]
        row = f"| `{name}` | {value} | {default} | {' '.join(meaning.split())} |"
        if shown.setdefault(row, path) == path:
            yield row
        else:
            repeated[shown[row]].append(f"`{name}`")
    yield ""
    yield from (f"Also, as under `{other}`: {', '.join(names)}.\n" for other, names in repeated.items())
    for full_name, definition in inner.items():
        yield from _sections(full_name, definition, definitions, shown)


def _when_set(setting: dict[str, Any]) -> dict[str, Any]:
    return next(shape for shape in setting.get("anyOf", [setting]) if shape.get("type") != "null")


def _kind(shape: dict[str, Any]) -> str:
    if "anyOf" in shape:
        return " or ".join(map(_kind, shape["anyOf"]))
    if "$ref" in shape:
        return "block"
    if "const" in shape:
        return f"`{shape['const']}`"
    if "enum" in shape:
        return " or ".join(f"`{choice}`" for choice in shape["enum"])
    if shape["type"] == "array":
        return f"list of {_kind(shape['items'])}"
    if shape["type"] == "object":
        values = shape.get("additionalProperties") or next(iter(shape["patternProperties"].values()))
        keys = shape.get("propertyNames", {}).get("enum")
        start = f"map from {_kind({'enum': keys})}" if keys else "map"
        return f"{start} to {_kind(values)}"
    bounds = " and ".join(f"{sign} {shape[key]:g}" for key, sign in _BOUNDS.items() if key in shape)
    return f"{'date' if shape.get('format') == 'date' else _KINDS[shape['type']]} {bounds}".strip()


def _default(value: Any) -> str:
    if value in (None, []) or isinstance(value, dict):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
