"""`task=report`."""

from stoker.tasks.report.task import Report as Report
