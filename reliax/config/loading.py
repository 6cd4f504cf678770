"""From a YAML file to a checked monitor, or to one message that names the setting."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reliax.config.monitor import Monitor
from reliax.config.section import Section
from reliax.errors import ConfigError

S = TypeVar("S", bound=Section)
_EXAMPLES = ("cards_uk", "risk@example.com", "https://airflow.example.com")


class _TextLoader(yaml.SafeLoader):
    """Leaves typing to the settings: YAML alone would read a column named `no` or `007` as False or 7."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"`{key}` is set twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def load_monitor(path: str | Path) -> Monitor:
    monitor = load_settings(path, Monitor)
    monitor._file = Path(path).absolute()
    return monitor


def load_settings(path: str | Path, kind: type[S]) -> S:
    try:
        with Path(path).open("rb") as stream:
            settings = yaml.load(stream, _TextLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} holds no settings; it should have lines such as `name: cards`")
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(f"{path}: " + "; ".join(map(_describe, error.errors()))) from None


def _describe(problem: ErrorDetails) -> str:
    setting = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            return f"`{setting}` is not a setting"
        case "missing":
            return f"`{setting}` is required"
        case "value_error":
            return (f"under `{setting}`, " if setting else "") + problem["msg"].removeprefix("Value error, ")
        case "string_pattern_mismatch":
            # The value is not quoted, since it may be a secret that was pasted in the wrong place.
            fitting = (text for text in _EXAMPLES if re.search(problem["ctx"]["pattern"], text))
            return f"`{setting}` is not in the right form; an example is {next(fitting, _EXAMPLES[0])}"
        case "dict_type":
            return f"`{setting}` should be a map of names to values, as in {{a: 1, b: 2}}"
        case "tuple_type":
            return f"`{setting}` should be a list, as in [a, b]"
        case "model_type":
            return f"`{setting}` should be a block of settings"
        case _:
            return f"`{setting}` is {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
