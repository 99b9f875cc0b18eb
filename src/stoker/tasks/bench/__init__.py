"""`task=bench`."""

from stoker.tasks.bench.task import Bench as Bench
