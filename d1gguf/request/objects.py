"""Python objects in a state, as the JSON values that they stand for."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ..errors import InvalidRequest
from .values import MAX_DEPTH, unique_keys


def as_json_value(state: Any) -> Any:
    """JSON values stay exactly as they are."""
    try:
        if isinstance(state, PurePath):
            raise ValueError("it is a path; read the file, or give a picture in `images`")
        return _converted(state, 0)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"not text or JSON ({error})", ["state"]) from None


def _converted(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Enum):
        return _converted(value.value, depth)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        return _converted(value.model_dump(), depth)
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        pairs = ((_converted(k, depth), _converted(item, depth + 1)) for k, item in value.items())
        return unique_keys(pairs)
    if isinstance(value, list | tuple | Set):
        items = [_converted(item, depth + 1) for item in value]
        return sorted(items, key=str) if isinstance(value, Set) else items  # the same in every run
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, date | np.datetime64 | np.timedelta64) and value != value:
        return None  # a missing date
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.floating):
        return float(str(value))  # widening a float32 would turn 0.1 into 0.10000000149011612
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    if isinstance(value, bytes | bytearray | Iterator | type) or hasattr(
        value, "__array_interface__"
    ):
        raise ValueError(f"it holds a {type(value).__name__}; a picture goes in `images`")
    return to_jsonable_python(value)
