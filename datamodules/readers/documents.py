"""JSON files, with errors that name the file and the place in it."""

import functools
import gc
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import pydantic
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

import stoker

from .errors import first_few

_adapter: Callable[[Any], Any] = functools.lru_cache(maxsize=32)(pydantic.TypeAdapter)


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The file's value. `object_hook` is that of `json.loads`."""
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


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work on a large document. The collector would walk its millions of objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def checked(path: Path, value: Any, kind: Any, *place: int | str) -> Any:
    """`value` as the type `kind`. It was read from `path`, where the keys and positions in `place` lead to it."""
    try:
        return _adapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors(include_url=False)[0]
        place, got = (*place, *problem["loc"]), problem["input"]
        if problem["type"] == "missing":
            reason = f"{_spelt(place[:-1])} has no field {place[-1]!r}. Its fields are: {first_few(list(got), 20)}"
        else:
            expected = problem["msg"].removeprefix("Input should be ").partition(" or instance of")[0]
            reason = f"{_spelt(place)} is {shown(got)}; expected {expected.removeprefix('Value error, ')}"
        raise stoker.DataError(path, reason) from None


def record(**fields: Any) -> Any:
    """The type of a JSON object with these fields, for `checked`."""
    return cast(Any, TypedDict)("Record", fields)


def shown(value: Any) -> str:
    """A JSON value in a few words."""
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return f"an object with {first_few(list(value), 5) or 'nothing'}"
    return json.dumps(value, ensure_ascii=False)[:60]


def _spelt(place: tuple[int | str, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return f"field {''.join(steps).removeprefix('.')}" if place else "the top level"
