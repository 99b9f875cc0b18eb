"""The check that a step has been given what it works on. Stoker adds the step's name to the message."""

import stoker

_ADDED_BY = {"mask": "pad", "views": "views"}


def require(sample: stoker.Sample, *keys: str) -> None:
    for key in keys:
        if key not in sample:
            origin = f", which the {_ADDED_BY[key]} step adds" if key in _ADDED_BY else ""
            raise lacking(sample, f"{key!r}{origin}")


def lacking(sample: stoker.Sample, what: str) -> stoker.ConfigError:
    return stoker.ConfigError(
        f"This step needs {what}; it was given {', '.join(sample)}. "
        "Does it suit this data set, and is it in the right place among the steps?"
    )
