"""`task=preview`."""

from stoker.tasks.preview.task import Preview as Preview
