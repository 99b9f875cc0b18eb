"""Random generators that are seeded by a key, which says what each is for.

A step's generator comes from the seed, the epoch, the index, the step's name, and how often the epoch has drawn that
index before. Nothing depends on which worker drew before, so worker count, rank count and restarts cannot change a
draw, and a new step leaves the others' alone.
"""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import numpy as np
import torch
import xxhash
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike, NDArray

KeyPart = int | str | tuple[int, ...]
_CPU = torch.device("cpu")


class _Key(ISeedSequence):
    """Seeds a generator with 256 bits of hash, at a quarter of the cost of NumPy's `SeedSequence`."""

    gave_rows = False

    def __init__(self, parts: tuple[KeyPart, ...]) -> None:
        self.parts = parts

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[Any]:
        text = repr(self.parts).encode()
        return np.frombuffer(xxhash.xxh3_128_digest(text, 0) + xxhash.xxh3_128_digest(text, 1), dtype, n_words)


def generator(*key: KeyPart) -> np.random.Generator:
    """The generator of `key`. Its numbers must be Python's: NumPy's have another `repr`."""
    return np.random.Generator(np.random.PCG64(_Key(key)))  # type: ignore[arg-type]


def step_generator(
    seed: int, epoch: int, index: int | tuple[int, ...], step: str, repeat: int | tuple[int, ...] = 0
) -> np.random.Generator:
    """For one sample, or for the batch of several. An index's first draw has no `repeat` in its key."""
    return generator(seed, epoch, index, step, repeat) if repeat else generator(seed, epoch, index, step)


class _Refusing(np.random.Generator):
    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattribute__(name)
        raise TypeError(f"a step with draws = False used rng.{name}; set draws = True")


NO_DRAWS = _Refusing(np.random.PCG64(0))
"""What a step gets that has said it draws nothing."""


def row_generators(rng: np.random.Generator) -> list[np.random.Generator]:
    """A random generator for each sample of a batch, for a batch or device step.

    A sample then draws the same numbers whichever batch it is in. Only steps that mix samples should use `rng` itself.

    Args:
        rng: The generator that the step was called with.
    """
    key = rng.bit_generator.seed_seq
    if not (isinstance(key, _Key) and isinstance(key.parts[2], tuple)):
        raise TypeError("row_generators takes the generator that the pipeline gave a batch or device step")
    key.gave_rows = True
    seed, epoch, indices, step, *more = cast(tuple[Any, ...], key.parts)
    repeats = more[0] if more else [0] * len(indices)
    return [step_generator(seed, epoch, index, step, repeat) for index, repeat in zip(indices, repeats, strict=True)]


def gave_row_generators(rng: np.random.Generator) -> bool:
    return getattr(rng.bit_generator.seed_seq, "gave_rows", False)


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """Seed torch's global generators. `torch.manual_seed` would cost 500 times as much."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)


def seed_globals(rng: np.random.Generator, device: torch.device = _CPU) -> None:
    """Seed torch's, Python's and NumPy's global generators."""
    seed_torch(rng, device)
    random.seed(int(rng.integers(2**63)))
    np.random.seed(int(rng.integers(2**32)))


def seed_of(*key: KeyPart) -> int:
    """A seed that is cheaper to make than a generator."""
    return xxhash.xxh3_64_intdigest(repr(key).encode())


GLOBALS: dict[str, tuple[Callable[[int], object], Callable[[], object]]] = {
    "torch": (torch.default_generator.manual_seed, lambda: torch.get_rng_state().numpy().tobytes()),
    "python": (random.seed, random.getstate),
    "numpy": (lambda seed: np.random.seed((seed ^ seed >> 32) % 2**32), lambda: pickle.dumps(np.random.get_state())),
}
"""How to seed each global generator of the CPU, and how to get its state."""


def seed_globals_with(seed: int, names: Iterable[str] = GLOBALS) -> None:
    for name in names:
        GLOBALS[name][0](seed)


def states_of_globals() -> dict[str, object]:
    return {name: state() for name, (_, state) in GLOBALS.items()}


def globals_used_since(states: dict[str, object]) -> set[str]:
    return {name for name, now in states_of_globals().items() if now != states[name]}


def saved_globals() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def restore_globals(saved: tuple[Any, ...]) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    torch.set_rng_state(saved[2])


@contextmanager
def global_generators(rng: np.random.Generator | None, device: torch.device = _CPU) -> Iterator[None]:
    """Seed the global generators from any `rng`, and restore them afterwards so that dropout is unmoved."""
    saved = saved_globals()
    with torch.random.fork_rng([device], device_type="cuda") if device.type == "cuda" else nullcontext():
        if rng is not None:
            seed_globals(rng, device)
        try:
            yield
        finally:
            restore_globals(saved)
