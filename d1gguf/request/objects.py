"""Python objects in a state, as the JSON values that they stand for."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ..errors import InvalidRequest

# Not all that pydantic can write: a set has no order, bytes may be a picture, and a path is not
# its file.
_WRITTEN_BY_PYDANTIC = BaseModel, date, time, timedelta, Decimal, UUID


def as_json_value(value: Any) -> Any:
    """JSON values stay exactly as they are. The depth must have been checked."""
    if isinstance(value, Enum):
        return as_json_value(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {_as_key(key): as_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_value(item) for item in value]
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.bool_ | np.integer | np.floating):
        # Widening a float32 would turn 0.1 into 0.10000000149011612.
        return float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, date) and value != value:  # pandas' missing date
        return None
    if isinstance(value, _WRITTEN_BY_PYDANTIC) or is_dataclass(value):
        try:
            return to_jsonable_python(value, by_alias=False, fallback=as_json_value)
        except ValueError as error:
            raise InvalidRequest(f"not text or JSON ({error})", ["state"]) from None
    kind = type(value).__name__
    hint = "; pictures go in `images`" * (isinstance(value, bytes | np.ndarray) or "Image" in kind)
    raise InvalidRequest(f"not text or JSON (it holds a {kind}){hint}", ["state"])


def _as_key(key: Any) -> Any:
    if isinstance(converted := as_json_value(key), dict | list):
        raise InvalidRequest(f"not text or JSON (a {type(key).__name__} is a key)", ["state"])
    return converted
