"""What is recorded with a release, and asked again of every later one. It uses the public API alone."""

import itertools

import torch

import stoker

PLUGIN = "plugins=[tests.released.plugin]"
DATASETS = ("ucf101", "sequential", "visdial", "siftflow", "detection")

BATCHES = {
    **{name: (name, "loader.batch_size=2") for name in DATASETS},
    **{order: ("shapes", PLUGIN, f"loader.order={order}") for order in ("shuffle", "file", "by_length", "replacement")},
    **{last: ("shapes", PLUGIN, f"loader.last_batch={last}", "loader.batch_size=7") for last in ("drop", "wrap")},
}

RUNS = {
    "shapes": ("dataset=shapes", PLUGIN),
    "small_classes": ("dataset=shapes", PLUGIN, "dataset.count=40", "dataset.classes=10", "dataset.val_fraction=0.1"),
    "sequential": ("dataset=sequential", "model.hidden_size=4", "trainer.accelerator=cpu"),
}
SWEEP = (
    *("dataset=sequential", "model.hidden_size=2,3", "model.steps=every", "+dataset.transforms.train.standardize={}"),
    *("+dataset.transforms.eval.standardize={}", "trainer.max_steps=2", "trainer.accelerator=cpu"),
)
STOPPED_AT, RESUMED_TO = 4, 11


def batches(case):
    """Some batches of the second epoch, and the first of validation."""
    data = stoker.load(*BATCHES[case], "seed=3", "loader.num_workers=0")
    train = itertools.islice(data.batches("train", 1), 2 if case in DATASETS else None)
    return [reduced(batch) for batch in (*train, next(data.batches("val")))]


def reduced(value):
    """A large tensor becomes its type, its shape and the means of 256 stretches."""
    if isinstance(value, dict):
        return {key: reduced(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(reduced, value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.numel() <= 1024:
        return value.clone()
    means = torch.nn.functional.adaptive_avg_pool1d(value.double().reshape(1, -1), 256)[0]
    return {"type": str(value.dtype), "shape": tuple(value.shape), "means": means.float()}


def keys_of(node, prefix=""):
    """Each dotted key of a config."""
    if not isinstance(node, dict) or not node:
        return [prefix[:-1]]
    return [key for name, value in node.items() for key in keys_of(value, f"{prefix}{name}.")]
