"""The `loader.*` settings and their checks. Nothing here imports torch, so a mistyped one is refused at once."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin

from stoker.base.errors import ConfigError, suggest

Order = Literal["shuffle", "file", "replacement", "by_length", "balanced"]
LastBatch = Literal["keep", "drop", "wrap"]


@dataclass(frozen=True)
class LoaderValues:
    """`conf/loader/default.yaml` explains each one."""

    batch_size: int = 32
    order: Order = "shuffle"
    last_batch: LastBatch = "keep"
    num_workers: int | Literal["auto"] = "auto"
    mode: Literal["auto", "threads", "processes"] = "auto"
    start_method: Literal["fork", "spawn", "forkserver"] | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_bad_fraction: float = 0.05
    timeout: float = 300.0

    def __post_init__(self) -> None:
        for field in fields(self):
            choices = get_args(field.type) if get_origin(field.type) is Literal else ()
            if choices and (value := getattr(self, field.name)) not in choices:
                raise ConfigError(f"loader.{field.name}: got {value!r}. {suggest(str(value), choices)}")
        if self.batch_size < 1:
            raise ConfigError(f"loader.batch_size: got {self.batch_size}; expected 1 or more.")
        if self.num_workers != "auto" and (isinstance(self.num_workers, str) or self.num_workers < 0):
            raise ConfigError(f"loader.num_workers: got {self.num_workers}; expected auto, or 0 or more.")
        if not 0 <= self.max_bad_fraction <= 1:
            raise ConfigError(f"loader.max_bad_fraction: got {self.max_bad_fraction}; expected 0 to 1.")
        if self.timeout <= 0:
            raise ConfigError(f"loader.timeout: got {self.timeout}; expected a number of seconds above 0.")


def refuse_unknown(names: Iterable[str]) -> None:
    known = LoaderValues.__annotations__
    if name := min(set(names) - known.keys(), default=""):
        raise ConfigError(f"loader.{name}: there is no such setting. {suggest(name, known)}")
