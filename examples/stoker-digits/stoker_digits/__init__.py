"""A whole Stoker plugin: a data set, a step and a model. Their YAML is in `conf/`."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from scipy.io import wavfile
from torch import nn

import stoker

RATE = 8000


@stoker.register("excerpt")
@dataclass
class Excerpt(stoker.Transform):
    """Take `length` values of the sound, from a random place or the middle. A shorter sound loops."""

    length: int = 4000
    random: bool = True

    def __call__(self, sample, rng):
        sound = sample["sound"]
        spare = max(len(sound) - self.length, 0)
        start = int(rng.integers(spare + 1)) if self.random else spare // 2
        sample["sound"] = sound[(start + torch.arange(self.length)) % len(sound)]
        return sample


class Recordings(stoker.Source):
    def __init__(self, root):
        names = [file.name for file in stoker.visible_entries(root) if file.suffix.lower() == ".wav"]
        if wrong := [name for name in names if not re.match(r"\d_[^_]+_", name)]:
            raise stoker.DataError(root / wrong[0], "is not named DIGIT_SPEAKER_TAKE.wav")
        self.root, self.names = root, np.array(names)

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        try:
            rate, sound = wavfile.read(self.file(index))
        except (OSError, ValueError) as error:
            raise stoker.DataError(self.file(index), f"cannot be read: {error}") from None
        if (rate, sound.dtype, sound.ndim) != (RATE, np.int16, 1) or not len(sound):
            raise stoker.DataError(self.file(index), f"must hold 16-bit mono sound at {RATE} Hz")
        return {"sound": sound.astype(np.float32) / 2**15, "label": int(self.name(index)[0])}

    def name(self, index):
        return str(self.names[index])

    def file(self, index):
        return str(self.root / self.name(index))

    def groups(self):
        return np.array([name.split("_")[1] for name in self.names])  # a speaker is trained on or held out


class Digits(stoker.DataModule):
    """Spoken digits, in files named DIGIT_SPEAKER_TAKE.wav. A sample has `sound` and `label`."""

    name = "digits"

    def splits(self):
        return ["train"]  # val and test are held out of it

    def describe(self):
        return {"classes": list("0123456789")}

    def open(self, split):
        return Recordings(self.root)

    def write_demo(self, folder):
        """A tone for each digit."""
        rng = np.random.default_rng(0)
        for digit, speaker in np.ndindex(10, 9):
            time = np.arange(rng.integers(3000, 6000)) / RATE
            sound = 9000 * np.sin(2 * np.pi * 300 * (digit + 1) * time) + rng.normal(0, 500, len(time))
            wavfile.write(folder / f"{digit}_speaker{speaker}_0.wav", RATE, sound.astype(np.int16))


class Classifier(stoker.Model):
    """A spectrogram, one convolution, a maximum over time and a linear layer."""

    monitor, monitor_mode = "val/accuracy", "max"

    def __init__(self, info, width: int = 32, optimizer=None):
        super().__init__(info, optimizer)
        features = nn.Conv1d(129, width, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()
        self.network = nn.Sequential(*features, nn.Linear(width, len(info.classes)))

    def forward(self, sound):
        spectrogram = torch.stft(sound, 256, window=torch.hann_window(256, device=sound.device), return_complex=True)
        return self.network(spectrogram.abs().log1p())

    def loss(self, batch):
        return nn.functional.cross_entropy(self(batch["sound"]), batch["label"])

    def evaluate(self, batch):
        return {"accuracy": self(batch["sound"]).argmax(1) == batch["label"]}
