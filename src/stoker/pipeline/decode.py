"""The decode stage: until here, steps have only described what is to happen to each picture.

Each row is now decoded, as far as its crop needs, straight into its place in the batch (`Column.pad`). A step that asks
for a value's pixels brings this forward for that value.
"""

from stoker.base import activity
from stoker.pipeline.sample import Sample


def decode(batch: Sample) -> Sample:
    activity.begin("collate")  # arrays are only stacked; each picture reports "decode" and "render" itself
    return batch.load()
