"""`task=check`."""

from stoker.tasks.check.task import Check as Check
