"""A dialog in words, decoded from the tokens that the model gets."""

import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import stoker

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Callable[[str, float, float], "Axes"]

_COLUMNS, _LINE_INCHES, _MOST_LINES = 112, 0.145, 12
_QUESTION = {"color": "black"}
_ANSWER = {"color": "#00662b", "weight": "bold"}
_CONTEXT = {"color": "#666666"}

Line = tuple[str, dict[str, str]]


def draw_dialog(sample: stoker.Sample, info: stoker.Info, panel: Panel) -> None:
    lines = list(_lines(sample, info.vocabulary))
    baselines = np.cumsum([1 if text else 0.4 for text, _ in lines])
    height = float(baselines.max(initial=1)) + 0.3
    axes = panel("", 7.9, _LINE_INCHES * height)
    axes.set_axis_off()
    axes.set_ylim(height, 0)
    for baseline, (text, style) in zip(baselines, lines, strict=True):
        options: dict[str, Any] = {"family": "monospace", "size": 8, **style}
        axes.text(0, baseline, text, **options)


def _lines(sample: stoker.Sample, vocabulary: list[str]) -> Iterator[Line]:
    def tokens(*keys: str) -> NDArray[np.int64] | None:
        """The first of a value's names that the steps so far have left."""
        return next((sample[key].numpy() for key in keys if key in sample), None)

    def words(row: NDArray[np.int64]) -> str:
        text = " ".join(vocabulary[t] if 0 < t < len(vocabulary) else f"<{t}?>" for t in row.tolist() if t)
        return "".join(character if character.isprintable() else "\ufffd" for character in text)

    questions, answers = tokens("ques_fwd", "question"), tokens("answer_out", "answer")
    history, options, truth = tokens("hist"), tokens("options", "option_out"), tokens("answer_ind")
    if (caption := tokens("caption")) is not None:
        yield from _wrapped("caption: ", words(caption), _CONTEXT)
    rounds = int(sample["num_rounds"]) if "num_rounds" in sample else 0 if questions is None else len(questions)
    for turn in range(rounds):
        yield "", _CONTEXT
        number = f"{turn + 1:2}  "
        if history is not None:
            label, text = f"{number}hist, {np.count_nonzero(history[turn]):3} tokens: ", words(history[turn])
            room = _COLUMNS - len(label)
            if turn not in (0, rounds - 1) and len(text) > room:  # the last round shows what these leave out
                text = "… " + text[2 - room :].partition(" ")[2]
            yield from _wrapped(label, text, _CONTEXT)
        if questions is not None:
            yield from _wrapped(f"{number if history is None else '':4}Q: ", words(questions[turn]), _QUESTION)
        answer = "" if answers is None else words(answers[turn])
        said = answer.removesuffix(vocabulary[-1]).strip()
        note = "" if said else "  (none given)"
        if truth is not None and options is not None and 0 <= truth[turn] < len(options[turn]):
            option = words(options[turn, truth[turn]]).removesuffix(vocabulary[-1]).strip()
            note = f"  (true option: {truth[turn]}" + (")" if option == said else f", which reads: {option})")
        yield from _wrapped("    A: ", (answer + note).strip(), _ANSWER)
    if (features := tokens("img_feat")) is not None:
        yield "", _CONTEXT
        norms = np.linalg.norm(features.reshape(-1, features.shape[-1]), axis=1)
        yield f"img_feat {list(features.shape)}, with a mean vector length of {norms.mean():.3g}", _CONTEXT


def _wrapped(label: str, text: str, style: dict[str, str]) -> Iterator[Line]:
    lines = textwrap.wrap(text, _COLUMNS - len(label)) or [""]
    if len(lines) > _MOST_LINES:
        lines = [lines[0], "…", *lines[2 - _MOST_LINES :]]
    for number, line in enumerate(lines):
        yield (" " * len(label) if number else label) + line, style
