"""Demo videos in UCF101's layout. Classes differ only in how a texture moves, in ways that a mirror keeps."""

from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

# Pixels a frame, down and across. Sideways motion goes left or right at random.
_MOTIONS = {"Fall": (2, 0), "Rise": (-2, 0), "Slide": (0, 2), "Still": (0, 0)}
_GROUPS = 12
_CLIPS_IN_GROUP = 2
_TEST_GROUPS = 3
_HEIGHT, _WIDTH = 120, 160


def write_demo(folder: Path) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    videos = []
    for label, (name, motion) in enumerate(_MOTIONS.items(), 1):
        (folder / "UCF-101" / name).mkdir(parents=True)
        for group in range(_GROUPS):
            for clip in range(_CLIPS_IN_GROUP):
                path = f"{name}/v_{name}_g{group + 1:02d}_c{clip + 1:02d}.avi"
                _write_video(folder / "UCF-101" / path, motion, rng)
                videos.append((path, label, group // _TEST_GROUPS + 1))
    lists = {"classInd": [f"{label} {name}" for label, name in enumerate(_MOTIONS, 1)]}
    for fold in (1, 2, 3):
        lists[f"trainlist0{fold}"] = [f"{path} {label}" for path, label, tested in videos if tested != fold]
        lists[f"testlist0{fold}"] = [path for path, _, tested in videos if tested == fold]
    (folder / "ucfTrainTestlist").mkdir()
    for name, rows in lists.items():
        (folder / "ucfTrainTestlist" / f"{name}.txt").write_text("\n".join(rows) + "\n", newline="\r\n")


def _texture(rng: np.random.Generator) -> NDArray[np.uint8]:
    """Coloured blobs that tile without a seam."""
    blobs = np.tile(rng.integers(256, size=(6, 8, 3), dtype=np.uint8), (3, 3, 1))
    smooth = cv2.resize(blobs, (3 * _WIDTH, 3 * _HEIGHT), interpolation=cv2.INTER_CUBIC)
    return np.asarray(smooth[_HEIGHT:-_HEIGHT, _WIDTH:-_WIDTH], np.uint8)


def _write_video(path: Path, motion: tuple[int, int], rng: np.random.Generator) -> None:
    texture, down, across = _texture(rng), motion[0], motion[1] * int(rng.choice([-1, 1]))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, options={"g": "12", "b": "400k", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = _HEIGHT, _WIDTH
        for time in range(rng.integers(36, 48)):
            frame = av.VideoFrame.from_ndarray(np.roll(texture, (down * time, across * time), (0, 1)), format="rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", threads=1)))
        container.mux(stream.encode(None))
