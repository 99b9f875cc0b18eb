"""The `loader.*` settings and their checks."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from stoker.base.arguments import check_value
from stoker.base.errors import ConfigError, suggest

Order = Literal["shuffle", "file", "replacement", "by_length", "balanced"]
LastBatch = Literal["keep", "drop", "wrap"]


@dataclass(frozen=True)
class LoaderValues:
    """`conf/loader/default.yaml` explains each one."""

    batch_size: PositiveInt = 32
    order: Order = "shuffle"
    last_batch: LastBatch = "keep"
    num_workers: NonNegativeInt | Literal["auto"] = "auto"
    mode: Literal["auto", "threads", "processes"] = "auto"
    start_method: Literal["fork", "spawn", "forkserver"] | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_bad_fraction: Annotated[float, Field(ge=0, le=1)] = 0.05
    timeout: PositiveFloat = 300.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = check_value(getattr(self, field.name), field.type, f"loader.{field.name}")
            object.__setattr__(self, field.name, value)


def refuse_unknown(names: Iterable[str]) -> None:
    known = LoaderValues.__annotations__
    if name := min(set(names) - known.keys(), default=""):
        raise ConfigError(f"loader.{name}: there is no such setting. {suggest(name, known)}")
