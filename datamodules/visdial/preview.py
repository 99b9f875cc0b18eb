"""A dialog in words, decoded from the tokens that the model gets."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

_COLUMNS, _LINE_INCHES, _MOST_LINES = 112, 0.145, 12
_COLORS = {"Q": "black", "A": "#00662b"}


def draw_dialog(sample: stoker.Sample, info: stoker.Info, panel: Callable[[str, float, float], Any]) -> None:
    """Draw one sample for `task=preview`."""
    lines = []
    for label, text in _paragraphs(sample, info.vocabulary):
        wrapped = textwrap.wrap(label + text, _COLUMNS, subsequent_indent=" " * len(label))
        wrapped = [wrapped[0], "…", *wrapped[2 - _MOST_LINES :]] if len(wrapped) > _MOST_LINES else wrapped
        lines += [(line, _COLORS.get(label.strip(" :"), "#666666")) for line in wrapped]
    axes = panel("", 7.9, _LINE_INCHES * (len(lines) + 1))
    axes.set_axis_off()
    axes.set_ylim(len(lines) + 1, 0)
    for number, (line, color) in enumerate(lines, 1):
        axes.text(0, number, line, family="monospace", size=8, color=color)


def _paragraphs(sample: stoker.Sample, vocabulary: list[str]) -> Iterator[tuple[str, str]]:
    """Each one's label and text."""

    def tokens(*keys: str) -> NDArray[np.int64] | None:
        """The first of a value's names that the steps so far have left."""
        return next((sample[key].numpy() for key in keys if key in sample), None)

    def words(row: NDArray[np.int64]) -> str:
        text = " ".join(vocabulary[t] if 0 < t < len(vocabulary) else f"<{t}?>" for t in row.tolist() if t)
        return "".join(character if character.isprintable() else "\ufffd" for character in text)

    questions, answers = tokens("ques_fwd", "question"), tokens("answer_out", "answer")
    history, options, truth = tokens("hist"), tokens("options", "option_out"), tokens("answer_ind")
    if (caption := tokens("caption")) is not None:
        yield "caption: ", words(caption)
    rounds = int(sample["num_rounds"]) if "num_rounds" in sample else 0 if questions is None else len(questions)
    for turn in range(rounds):
        label, text = f"{turn + 1:2}  ", ""
        if history is not None:
            label, text = f"{label}hist, {np.count_nonzero(history[turn]):3} tokens: ", words(history[turn])
            if turn not in (0, rounds - 1) and len(label + text) > _COLUMNS:  # the last round shows the rest
                text = "… " + text[2 + len(label) - _COLUMNS :].partition(" ")[2]
        yield label, text
        if questions is not None:
            yield "    Q: ", words(questions[turn])
        answer = "" if answers is None else words(answers[turn])
        said = answer.removesuffix(vocabulary[-1]).strip()
        note = "" if said else "  (none given)"
        if truth is not None and options is not None and 0 <= truth[turn] < len(options[turn]):
            option = words(options[turn, truth[turn]]).removesuffix(vocabulary[-1]).strip()
            note = f"  (true option: {truth[turn]}" + (")" if option == said else f", which reads: {option})")
        yield "    A: ", (answer + note).strip()
