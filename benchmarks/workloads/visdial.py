"""VisDial: batches of 40 dialogs with concatenated history, options for a discriminative decoder, and features."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from benchmarks.workload import Peer, Workload

BATCH_SIZE = 40
_WORDS, _FEATURES, _MAX_HISTORY = 8845, 4096, 300
_BLOCK = 4000  # dialogs generated at a time


def prepare(scratch: Path, data: Path | None) -> Workload:
    """`data` must hold the preprocessed files with `data_img.h5`, since those are what the peer reads."""
    root = data or generate(scratch / "visdial", dialogs=4000, answers=30_000)
    return Workload(
        dataset="visdial",
        overrides=[f"dataset.root={root}", f"loader.batch_size={BATCH_SIZE}"],
        batch_size=BATCH_SIZE,
        peers={"numpy": Peer(partial(ArraysInMemory, root))},
        files="real dialogs" if data else "4,000 generated dialogs with 30,000 answers and 4,096-d features",
    )


def generate(root: Path, dialogs: int, answers: int) -> Path:
    """A train split in the preprocessed layout. Questions have 3 to 9 words; answers about 3, and up to 20."""
    params = root / "visdial_params.json"
    if params.exists():  # it is written last
        return root
    root.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)

    def words(lengths: NDArray[np.int64], width: int) -> NDArray[np.int64]:
        return rng.integers(1, _WORDS + 1, (*lengths.shape, width)) * (np.arange(width) < lengths[..., None])

    lengths = rng.geometric(1 / 3, answers).clip(max=20)
    table = words(lengths, 20)
    with h5py.File(root / "visdial_data.h5", "w") as text, h5py.File(root / "data_img.h5", "w") as images:
        text["opt_list_train"], text["opt_length_train"] = table.astype(np.uint32), lengths.astype(np.uint32)
        features = images.create_dataset("images_train", (dialogs, _FEATURES), np.float32)
        for start in range(0, dialogs, _BLOCK):
            count = min(_BLOCK, dialogs - start)
            options, truth = rng.integers(answers, size=(count, 10, 100)), rng.integers(100, size=(count, 10))
            chosen = np.take_along_axis(options, truth[..., None], -1)[..., 0]
            asked, described = rng.integers(3, 10, (count, 10)), rng.integers(8, 15, count)
            block = {
                "cap": words(described, 40),
                "cap_length": described,
                "ques": words(asked, 20),
                "ques_length": asked,
                "ans": table[chosen],
                "ans_length": lengths[chosen],
                "opt": options + 1,
                "ans_index": truth + 1,
                "img_pos": start + np.arange(count),
                "num_rounds": np.full(count, 10),
            }
            for name, values in block.items():
                field = text.require_dataset(f"{name}_train", (dialogs, *values.shape[1:]), np.uint32)
                field[start : start + count] = values.astype(np.uint32)
            features[start : start + count] = rng.random((count, _FEATURES), np.float32)
    vocabulary = {f"word{number}" if number > 1 else "UNK": number for number in range(1, _WORDS + 1)}
    names = [f"train2014/COCO_train2014_{number:012d}.jpg" for number in range(dialogs)]
    inverse = {number: word for word, number in vocabulary.items()}
    params.write_text(json.dumps({"word2ind": vocabulary, "ind2word": inverse, "unique_img_train": names}))
    return root


class ArraysInMemory(Dataset[dict[str, Any]]):
    """The whole split in RAM, and each item built with NumPy. Widths are fixed, as default collation needs."""

    def __init__(self, root: Path) -> None:
        with h5py.File(root / "visdial_data.h5") as file:
            self.fields = {name.removesuffix("_train"): file[name][:] for name in file if name.endswith("_train")}
        with h5py.File(root / "data_img.h5") as file:
            self.features = file["images_train"][:]
        params = json.loads((root / "visdial_params.json").read_text())
        self.start, self.end = len(params["word2ind"]) + 1, len(params["word2ind"]) + 2
        self.image_ids = np.array([int(Path(name).stem[-12:]) for name in params["unique_img_train"]])
        self.table = self.fields["opt_list"].astype(np.int64)

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        fields = self.fields
        questions, answers = fields["ques"][index], fields["ans"][index]
        ques_fwd, hist = np.zeros(questions.shape, np.int64), np.zeros((10, _MAX_HISTORY), np.int64)
        answer_in, answer_out = np.zeros((2, 10, answers.shape[1] + 1), np.int64)
        answer_in[:, 0], answer_in[:, 1:], answer_out[:, :-1] = self.start, answers, answers
        history = fields["cap"][index, : fields["cap_length"][index]]
        lengths = zip(fields["ques_length"][index].tolist(), fields["ans_length"][index].tolist(), strict=True)
        for turn, (asked, answered) in enumerate(lengths):
            question = questions[turn, :asked]
            ques_fwd[turn, questions.shape[1] - asked :] = question
            hist[turn, _MAX_HISTORY - len(history) :] = history
            answer_out[turn, answered] = self.end
            history = np.concatenate([history, [self.end], question, answers[turn, :answered]])[-_MAX_HISTORY:]
        features = self.features[fields["img_pos"][index]]
        return {
            "index": index,
            "ques_fwd": ques_fwd,
            "hist": hist,
            "answer_in": answer_in,
            "answer_out": answer_out,
            "answer_ind": fields["ans_index"][index].astype(np.int64) - 1,
            "options": self.table.take(fields["opt"][index] - 1, 0),
            "img_feat": features / max(np.linalg.norm(features), 1e-12),
            "num_rounds": 10,
            "image_id": self.image_ids[index],
        }
