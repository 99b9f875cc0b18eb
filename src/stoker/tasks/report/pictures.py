"""A sample as pictures and clips that lie in the page itself."""

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

import av
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stoker.app.trained import Trained
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.media import Boxes, Picture, Spatial, Video
from stoker.pipeline.sample import Sample
from stoker.tasks.preview.colors import Colors, as_array, as_bytes
from stoker.tasks.preview.media import draw_media
from stoker.tasks.preview.sheet import add_panel, blank_figure, plain_style
from stoker.tasks.preview.tracing import trace

_MOST_FRAMES, _FRAMES_PER_S, _CLIP_SIDE = 32, 14, 280


def pictures(trained: Trained, fetcher: Fetcher, index: int, found: Mapping[str, Any]) -> list[str]:
    """Data URLs of the sample as the model saw it, or as it was read if boxes were `found`, which lie on that."""
    has_boxes = any(isinstance(value, Boxes) for value in found.values())
    snapshots = trace(fetcher, Job(0, (index,)), [0])[1][0]
    _, sample, colors = snapshots[0 if has_boxes else -1]
    spatial = [(key, value) for key, value in sample.raw_items() if isinstance(value, Spatial)]
    if not found and len(spatial) == 1 and isinstance(video := spatial[0][1], Video):
        return [_clip(video, colors.get(spatial[0][0]))]
    figures: list[Figure] = []

    def panel(title: str, width: float, height: float) -> Axes:
        figures.append(blank_figure())  # one each, so that a narrow screen can wrap them
        return add_panel(figures[-1], title, width, height)

    with plain_style():
        fetcher.source.preview(sample, trained.info, panel)
        views = [{**dict(sample.raw_items()), **found}]
        if has_boxes:
            _, key, picture = sample.find(Picture)[0]
            named = {own: sample.raw(own) for own in sample if f"{own}_names" in sample or own.endswith("_names")}
            views = [{"truth": picture, **named}, {"prediction": picture, **found}]
            colors = dict.fromkeys(("truth", "prediction"), colors[key])
        for view in views:
            draw_media(Sample(view), colors, trained.info, panel)
        return list(map(_still, figures))


def _still(figure: Figure) -> str:
    options: dict[str, Any] = {"bbox_inches": "tight", "pad_inches": 0.03, "pil_kwargs": {"quality": 85}}
    figure.savefig(content := io.BytesIO(), format="jpeg", **options)
    return _data_url("image/jpeg", content)


def _clip(video: Video, colors: Colors | None) -> str:
    """The first clip, as a video that the browser's own controls can pause."""
    pixels = as_array(video)
    clip = np.moveaxis(pixels.reshape(-1, *pixels.shape[-4:])[0], 0, -1)
    shown = as_bytes(clip[:: math.ceil(len(clip) / _MOST_FRAMES)], Colors() if clip.dtype == np.uint8 else colors)
    with av.open(content := io.BytesIO(), "w", "webm") as file:
        stream = file.add_stream("libvpx", _FRAMES_PER_S, {"crf": "10", "b": "1M"})
        stream.height, stream.width = (math.ceil(side * _CLIP_SIDE / max(video.size)) for side in video.size)
        for frame in shown:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        file.mux(stream.encode())
    return _data_url("video/webm", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
