"""Pages of cards. A card is a heading over some panels; both flow like words, by their measured sizes."""

import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from stoker.storage.files import replacing, writing

Panel = Callable[[str, float, float], Axes]
"""Adds axes to a card, given their title, and their width and height in inches."""

GREY = "#555555"

_WIDTH, _FULL_HEIGHT, _MARGIN = 16.6, 40.0, 0.2  # inches, like every length here
_PANEL_GAP, _CARD_GAP = 0.08, 0.25
_STYLE = {
    "text.parse_math": False,  # a $ in a name or a dialog is a dollar
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titlecolor": GREY,
    "axes.titlepad": 3,
    "axes.titley": 1.0,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw the same under any matplotlibrc, and take all text literally."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s)Glyph \d+ .* missing from")
        yield


def save(figure: Figure, path: Path) -> None:
    with writing(path), replacing(path) as temporary:
        figure.savefig(temporary, format="png")


def printable(text: object, limit: int = 200) -> str:
    """One line, cut in the middle. A file's name can hold bytes that are no character, which FreeType refuses."""
    line = "".join(character if character.isprintable() else "\ufffd" for character in str(text))
    return line if len(line) <= limit else f"{line[: limit // 2]}…{line[-(limit // 2) :]}"


def _wrapped(phrases: Sequence[str], columns: int) -> str:
    """Lines break between phrases, or where one is too long."""
    return textwrap.fill(" · ".join(phrase.replace(" ", "\xa0") for phrase in phrases), columns, break_on_hyphens=False)


class _Measured(NamedTuple):
    """Axes of `size`, whose top left lies at `inset` in the `extent` that they fill with their labels."""

    axes: Axes
    size: tuple[float, float]
    inset: tuple[float, float]
    extent: tuple[float, float]


class _Flow:
    """Places boxes from left to right, and then in a new row."""

    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._x = self._y = self.width = self.height = 0.0

    def place(self, width: float, height: float) -> tuple[float, float]:
        if self._x and self._x + width > _WIDTH:
            self.new_row()
        x, self._x = self._x, self._x + width + self._gap
        self.width, self.height = max(self.width, x + width), max(self.height, self._y + height)
        return x, self._y

    def new_row(self) -> None:
        self._x, self._y = 0.0, self.height + self._gap


class Sheet:
    """One picture. Use it within `plain_style`."""

    def __init__(self, title: str, lines: Sequence[str]) -> None:
        self._figure = Figure((1, 1), dpi=100)  # one inch, so that until `save` a fraction of it is an inch
        FigureCanvasAgg(self._figure)
        self._placed: list[tuple[_Measured, float, float]] = []
        self._cards = _Flow(_CARD_GAP)
        heading = self._heading(title, "\n".join(lines), 13, "monospace")
        self._placed.append((heading, *self._cards.place(*heading.extent)))
        self._cards.new_row()

    @property
    def is_full(self) -> bool:
        return self._cards.height > _FULL_HEIGHT

    @contextmanager
    def card(self, title: str, caption: Sequence[str]) -> Iterator[Panel]:
        panels: list[Axes] = []

        def panel(title: str, width: float, height: float) -> Axes:
            panels.append(self._figure.add_axes((0, 0, width, height), title=printable(title)))
            return panels[-1]

        yield panel
        flow = _Flow(_PANEL_GAP)
        parts = [(part, *flow.place(*part.extent)) for part in map(self._measured, panels)]
        columns = max(round(flow.width * 14), 40)
        heading = self._heading(printable(title, max(columns * 3 // 4, 44)), _wrapped(caption, columns), 10)
        below = heading.extent[1] + _PANEL_GAP
        left, top = self._cards.place(max(flow.width, heading.extent[0]), below + flow.height)
        self._placed += [(heading, left, top), *((part, left + x, top + below + y) for part, x, y in parts)]

    def save(self, path: Path) -> None:
        width, height = self._cards.width + 2 * _MARGIN, self._cards.height + 2 * _MARGIN
        self._figure.set_size_inches(width, height)
        for (axes, size, inset, _), x, y in self._placed:
            left, bottom = _MARGIN + x + inset[0], height - _MARGIN - y - inset[1] - size[1]
            axes.set_position((left / width, bottom / height, size[0] / width, size[1] / height))
        save(self._figure, path)

    def _heading(self, title: str, text: str, size: int, family: str = "sans-serif") -> _Measured:
        axes = self._figure.add_axes((0, 0, 0.01, size / 60))
        axes.set_axis_off()
        axes.text(0, 1, title, size=size, weight="bold", va="top")
        axes.text(0, 0, text, family=family, va="top", linespacing=1.3)
        return self._measured(axes)

    def _measured(self, axes: Axes) -> _Measured:
        own = axes.get_position(original=True)
        tight = (axes.get_tightbbox() or axes.bbox).transformed(self._figure.dpi_scale_trans.inverted())
        return _Measured(
            axes, (own.width, own.height), (own.x0 - tight.x0, tight.y1 - own.y1), (tight.width, tight.height)
        )
