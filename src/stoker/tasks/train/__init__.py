"""`task=train`."""

from stoker.tasks.train.task import Train as Train
