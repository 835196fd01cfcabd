"""Reads a `useq` sequence from a file or a dict, and refuses what would be misread."""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from napari_chucky._extras import library
from napari_chucky._limits import (
    MAX_TEXT_BYTES,
    LimitError,
    check_expanded_size,
    create_depth_error,
    read_limited,
)
from napari_chucky._paths import expanded
from napari_chucky._sources.hardware import one_line
from napari_chucky._sources.micromanager.counting import check_count, check_position_count
from napari_chucky._writer.arguments import MAX_POSITIONS

_TEXT_FIELDS = ("channels", "config", "group", "name")
_TIME_FIELDS = ("interval", "duration")
_YAML_TAG = "tag:yaml.org,2002:"


def useq() -> Any:
    return library("useq", "cameras", "A sequence")


def read_sequence(file: str | os.PathLike[str]) -> Any:
    """An `MDASequence` from YAML or JSON."""
    path, yaml = expanded(file), library("yaml", "cameras", "A sequence file")
    try:
        text = read_limited(path, MAX_TEXT_BYTES)
        if path.suffix.lower() == ".json":
            fields = json.loads(text, object_pairs_hook=_each_once)
        else:
            node = yaml.compose(text, yaml.SafeLoader)
            check_expanded_size(path, node, _get_node_value)
            fields = node and yaml.SafeLoader("").construct_document(_as_meant(node))
    except OSError as error:
        raise OSError(f"Cannot read {path}: {error.strerror}. Check the sequence's path.") from None
    except LimitError:
        raise
    except RecursionError:
        raise create_depth_error(path) from None
    except _Unclear as error:
        raise ValueError(f"{path} {error}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(
            f"{path} is not YAML or JSON in UTF-8: {one_line(error)}. Correct the file."
        ) from None
    return built_sequence(fields, str(path))


class _Unclear(Exception):
    """The end of a sentence that begins with the file's name."""


def _get_node_value(node: Any) -> Any:
    return node and (dict(node.value) if node.id == "mapping" else node.value)


def _each_once(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise _Unclear(f"gives {twice[0]!r} twice in one place. Remove one, or join them.")
    return dict(pairs)


def _as_meant(node: Any, field: str = "") -> Any:
    """YAML would read the channel 488 as a number, 010 as 8, 1e-2 as text and 0,5 as 0."""
    if node.id == "sequence":
        for item in node.value:
            _as_meant(item, field)
    elif node.id == "mapping":
        _each_once([(str(key.value), value) for key, value in node.value])
        for key, value in node.value:
            if str(key.value).isdecimal() and not value.value:
                line = key.start_mark.line + 1
                raise _Unclear(f"has a comma inside a number on line {line}. Write 0.5, or 1500.")
            _as_meant(value, key.value)
    elif node.style or node.tag == f"{_YAML_TAG}null":  # it is in quotes, or empty
        pass
    elif field in _TEXT_FIELDS:
        node.tag = f"{_YAML_TAG}str"
    elif re.fullmatch(r"[-+]?\d+", node.value):
        node.tag, node.value = f"{_YAML_TAG}int", str(int(node.value))
    elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", node.value):
        node.tag = f"{_YAML_TAG}float"
    elif field in _TIME_FIELDS and re.fullmatch(r"\d+:[\d.]+", node.value):
        raise _Unclear(
            f"has {field}: {node.value}, which could be hours or minutes. "
            "Give seconds, or hours:minutes:seconds."
        )
    return node


def built_sequence(fields: object, where: str = "The sequence") -> Any:
    if not isinstance(fields, Mapping) or not fields:
        raise ValueError(f"{where} holds no sequence. Write lines like `channels: [DAPI, FITC]`.")
    check_expanded_size(where, fields)
    try:
        sequence = useq().MDASequence.model_validate(_with_sound_numbers(fields))
    except LimitError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        problem = _likeliest(error.errors()) if hasattr(error, "errors") else one_line(error)
        raise ValueError(
            f"{where} is not a valid sequence: {problem}. Compare it with useq-schema's examples."
        ) from None
    # useq ignores what it does not know, so a misspelt field would change the experiment unseen.
    for key, known in _ignored(fields, sequence):
        near = get_close_matches(key.lower(), known, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Use {', '.join(known)}."
        raise ValueError(f"{where} has the field {key!r}, which means nothing there. {hint}")
    return sequence


def _with_sound_numbers(value: Any, field: object = "") -> Any:
    if isinstance(value, dict) and field != "metadata":
        checked = {key: _with_sound_numbers(each, key) for key, each in value.items()}
        # useq builds each well and each field of a plate as it validates a sequence.
        if field == "plate":
            well_count = int(value.get("rows", 1)) * int(value.get("columns", 1))
            check_count("wells", well_count, MAX_POSITIONS, "Check the plate's rows and columns.")
        elif field == "stage_positions" and "plate" in value:
            check_position_count(useq().WellPlatePlan.model_validate(checked))
        return checked
    if isinstance(value, list):
        return [_with_sound_numbers(each, field) for each in value]
    if isinstance(value, str) and field in _TIME_FIELDS:  # useq reads any other number from text
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{field} is {value}, and must be a finite number")
    return value


def _likeliest(errors: list[Any]) -> str:
    """pydantic tries every kind of plan. The one that was meant lacks the fewest fields."""
    kinds: dict[object, list[Any]] = {}
    for error in errors:
        kinds.setdefault(error["loc"][:2], []).append(error)

    def distance(faults: list[Any]) -> tuple[bool, int]:
        needs_phases = faults[0]["loc"][-1:] == ("phases",)  # its only field, so always near
        return needs_phases, sum(fault["type"] == "missing" for fault in faults)

    fault = min(kinds.values(), key=distance)[0]
    where = dict.fromkeys(map(str, fault["loc"][:1] + fault["loc"][-1:]))
    return ": ".join([*where, fault["msg"]])


def _ignored(given: object, made: Any) -> Iterator[tuple[str, list[str]]]:
    if isinstance(given, list | tuple):
        made = getattr(made, "phases", made)
        for pair in zip(given, made if isinstance(made, list | tuple) else (), strict=False):
            yield from _ignored(*pair)
    elif isinstance(given, Mapping) and (known := getattr(type(made), "model_fields", None)):
        for key, value in given.items():
            if key in known:
                yield from _ignored(value, getattr(made, key))
            elif key == "loops" and getattr(made, key, None) != value:  # beside both of the others
                yield key, list(known)
            elif not hasattr(type(made), str(key)) and value is not None:
                yield str(key), list(known)
