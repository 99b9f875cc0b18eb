"""What several steps share: their kind, and the checks that they were given what they work on.

Stoker adds the step's name to an error's message.
"""

import stoker

_ADDED_BY = {"mask": "pad", "views": "views"}


class BatchStep(stoker.Transform):
    """A step that arranges each batch in the workers, and draws nothing."""

    stage = "batch"
    draws = False


class EncodingStep(stoker.Transform):
    """A step that decides, on the device, how values reach the model."""

    stage = "device"
    encodes = True
    draws = False


def require(sample: stoker.Sample, *keys: str) -> None:
    for key in keys:
        if key not in sample:
            origin = f", which the {_ADDED_BY[key]} step adds" if key in _ADDED_BY else ""
            raise lacking(sample, f"{key!r}{origin}")


def unstacked(batch: stoker.Sample, key: str) -> stoker.Column:
    if not isinstance(column := batch.raw(key), stoker.Column):
        raise stoker.ConfigError(
            f"{key!r} is already stacked. This step must come before any batch step that reads it, and only once."
        )
    return column


def lacking(sample: stoker.Sample, what: str) -> stoker.ConfigError:
    return stoker.ConfigError(
        f"This step needs {what}; it was given {', '.join(sample)}. "
        "Does it suit this data set, and is it in the right place among the steps?"
    )
