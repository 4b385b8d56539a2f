"""Specs, mappings and settings, as people type them."""

from pathlib import Path
from typing import Any

import yaml

from app.errors import InvalidInput, TooLarge

MAX_MEGABYTES, MAX_NESTING, MAX_VALUES = 4, 30, 1_000_000


class _Loader(yaml.BaseLoader):
    """Every scalar stays text until its field reads it: YAML's own typing turns `007` into 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # the library would keep the last, and say nothing
                raise yaml.MarkedYAMLError(problem=f"`{key.value[:60]}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    too_deep = TooLarge(f"{path}: it nests more than {MAX_NESTING} deep, or has over {MAX_VALUES:,} values.")
    try:
        if path.stat().st_size > MAX_MEGABYTES << 20:
            raise TooLarge(f"{path}: it is over {MAX_MEGABYTES} MB. Put long lists of patients in a table.")
        data = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InvalidInput(f"{path}: not UTF-8 text") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(data, dict):
        raise InvalidInput(f"{path}: expected `name: value` lines")
    if not _is_modest(data):
        raise too_deep
    return {name: value for name, value in data.items() if value not in ("", "null", "~")}


def _is_modest(data: Any) -> bool:
    """An alias counts as all that it stands for."""
    level, values = [data], 0
    for _ in range(MAX_NESTING):
        nested = [one.values() if isinstance(one, dict) else one for one in level if not isinstance(one, str)]
        if (values := values + sum(map(len, nested))) > MAX_VALUES:
            return False
        level = [child for children in nested for child in children]
    return all(isinstance(one, str) for one in level)
