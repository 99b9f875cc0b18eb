"""Choosing which cases of a slow test `make test` runs."""

import pytest


def sampled(cases, *quick):
    """Parameters of which `make test` runs the `quick` ones, and .ci/run all."""
    assert set(quick) <= set(cases)
    slow = pytest.mark.full("is one of many slow cases")
    return [case if case in quick else pytest.param(case, marks=slow) for case in cases]
