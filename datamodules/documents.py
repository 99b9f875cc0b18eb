"""JSON files, with errors that name the file and the place in it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pydantic

import stoker

Parsed = TypeVar("Parsed")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    text = stoker.read_text(path)
    try:
        return json.loads(text, object_hook=object_hook)
    except RecursionError:
        raise stoker.DataError(path, "nests lists or objects hundreds deep") from None
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        advice = ". It seems truncated: copy or download it again" if cut_short else ""
        raise stoker.DataError(path, f"is not valid JSON: {error}{advice}") from None
    except ValueError as error:  # a number with thousands of digits
        raise stoker.DataError(path, f"is not valid JSON: {str(error).partition(';')[0]}") from None


def checked(path: Path, value: Any, kind: type[Parsed]) -> Parsed:
    """`value`, which was read from `path`, as the type `kind`."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors(include_url=False)[0]
        place, got = problem["loc"], problem["input"]
        if problem["type"] == "missing":
            reason = f"{_spelled(place[:-1])} has no field {place[-1]!r}. {listing(got)}"
        else:
            expected = problem["msg"].removeprefix("Input should be ").partition(" or instance of")[0]
            reason = f"{_spelled(place)} is {shown(got)}; expected {expected}"
        raise stoker.DataError(path, reason) from None


def listing(holder: dict[str, Any]) -> str:
    return f"Its fields are: {', '.join(list(holder)[:20])}." if holder else "It has no fields."


def shown(value: Any) -> str:
    """A JSON value in a few words."""
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return f"an object with {', '.join(list(value)[:5]) or 'nothing'}"
    return json.dumps(value, ensure_ascii=False)[:60]


def _spelled(place: tuple[int | str, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return f"field {''.join(steps).removeprefix('.')}" if place else "the top level"
