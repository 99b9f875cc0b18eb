"""Small sets of shards, written by the libraries that write real ones."""

import functools
import io
import json
import tarfile

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

import stoker

CLASSES = ["pug", "no", "tabby, tiger cat", "boxer"]


@functools.cache
def jpeg(number, side=16):
    pixels = np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def write_tar(file, members, mode="w"):
    """From pairs of a name and bytes, text, or what JSON can hold."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, mode) as tar:
        for name, value in members.items() if isinstance(members, dict) else members:
            value = value if isinstance(value, bytes | str) else json.dumps(value)
            content = value.encode() if isinstance(value, str) else value
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file


def write_parquet(file, pictures, names=CLASSES, rows=4, picture="image", **columns):
    """With the metadata of `datasets`, unless there are no `names`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    cells = pa.array([content and {"bytes": content, "path": f"{n}.jpg"} for n, content in enumerate(pictures)], kind)
    features = {title: {"names": names, "_type": "ClassLabel"} for title in list(columns)[:1]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    pq.write_table(pa.table({picture: cells, **columns}, metadata=metadata), file, row_group_size=rows)
    return file


def write_set(folder, form, sizes, side=16, rows=4):
    """Sorted by class. `sizes` has the number of samples in each shard of each split. Gives each split's samples."""
    start, samples = 0, {}
    for split, counts in sizes.items():
        labels = np.arange(sum(counts)) * len(CLASSES) // sum(counts)
        samples[split] = [(jpeg(start + n, side), int(label)) for n, label in enumerate(labels)]
        start += len(labels)
        for number, (end, count) in enumerate(zip(np.cumsum(counts), counts, strict=True)):
            own = samples[split][end - count : end]
            if form == "parquet":
                file = folder / f"data/{split}-{number:05d}-of-{len(counts):05d}.parquet"
                write_parquet(file, [picture for picture, _ in own], rows=rows, label=[label for _, label in own])
            else:  # each shard counts its keys from 0
                members = [
                    (f"{n}.{end}", value)
                    for n, pair in enumerate(own)
                    for end, value in zip(("jpg", "cls"), pair, strict=True)
                ]
                write_tar(folder / f"pets-{split}-{number}.{form}", members, "w:gz" if form == "tgz" else "w")
    if form != "parquet":
        (folder / "classnames.txt").write_text("\n".join(CLASSES))
    return samples


def images(root, **options):
    from stoker.datamodules.images import Images
    from stoker.plugins.geometry import RandomResizedCrop, Resize

    steps = {"train": [RandomResizedCrop(8)], "eval": [Resize((8, 8))]}
    return Images(str(root), **{"transforms": steps, "batch_size": 8, "num_workers": 0, "val_fraction": 0, **options})


def samples_of(data, split):
    """The pixels and the label of each."""
    source = data.source(split)
    return [(source[n]["image"].read().numpy().tobytes(), source[n].get("label")) for n in range(len(source))]


def decoded(samples):
    return [(stoker.Image(content).read().numpy().tobytes(), label) for content, label in samples]
