"""`task=report`."""

from stoker.tasks.report.task import Report

__all__ = ["Report"]
