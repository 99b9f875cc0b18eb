"""Pages of cards. A card is a heading over some panels; both flow like words, by their measured sizes."""

import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from stoker.storage import replacing, writing

log = logging.getLogger(__name__)

Panel = Callable[[str, float, float], Axes]
"""Adds axes to a card, given their title, and their width and height in inches."""

_WIDTH, _FULL_HEIGHT, _MARGIN = 16.6, 40.0, 0.2  # inches, like every length here
_PANEL_GAP, _CARD_GAP = 0.08, 0.25
_STYLE = {
    "text.parse_math": False,  # a $ in a name or a dialog is a dollar
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titlecolor": "#555555",
    "axes.titlepad": 3,
    "axes.titley": 1.0,
    "legend.frameon": False,
    "legend.handlelength": 1,
    "legend.labelspacing": 0.2,
}


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw the same under any matplotlibrc, and take all text literally."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s)Glyph \d+ .* missing from")
        yield


def save(figure: Figure, path: Path, area: Bbox | None = None) -> None:
    with writing(path), replacing(path) as temporary:
        figure.savefig(temporary, format="png", bbox_inches=area)
    log.info("Wrote %s", path)


def printable(text: object, limit: int = 200) -> str:
    """One line, cut in the middle. A file's name can hold bytes that are no character, which FreeType refuses."""
    line = "".join(character if character.isprintable() else "\ufffd" for character in str(text))
    return line if len(line) <= limit else f"{line[: limit // 2]}…{line[-(limit // 2) :]}"


class _Flow:
    """Places things from left to right, and then in a new row. They start at (0, 0), and go down from there."""

    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._x = self._y = self.width = self.height = 0.0

    def place(self, group: Sequence[Axes], area: Bbox) -> None:
        """Move axes that fill `area` together to the next free place."""
        if self._x and self._x + area.width > _WIDTH:
            self.new_row()
        for axes in group:
            axes.set_position(axes.get_position(original=True).translated(self._x - area.x0, -self._y - area.y1))
        self.width, self.height = max(self.width, self._x + area.width), max(self.height, self._y + area.height)
        self._x += area.width + self._gap

    def new_row(self) -> None:
        self._x, self._y = 0.0, self.height + self._gap

    @property
    def area(self) -> Bbox:
        return Bbox.from_bounds(0, -self.height, self.width, self.height)


def blank_figure() -> Figure:
    """Of one inch, so that positions are in inches. The axes lie outside it, which saving an area allows."""
    return FigureCanvasAgg(Figure((1, 1), dpi=100)).figure


def add_panel(figure: Figure, title: str, width: float, height: float) -> Axes:
    lines = (printable(line, 80) for line in title.split("\n"))
    return figure.add_axes((0, 0, width, height), title="\n".join(lines))


class Sheet:
    """Saves each page into `folder` as it fills up. Use it within `plain_style`, and end with `save_page`."""

    def __init__(self, folder: Path) -> None:
        self.files: list[str] = []
        self.headline = "", ""
        """The title and the text that the next page begins with."""
        self._folder = folder
        self._figure, self._cards = blank_figure(), _Flow(_CARD_GAP)
        self._panels: list[Axes] = []

    def panel(self, title: str, width: float, height: float) -> Axes:
        """The `Panel` of the card that is being drawn."""
        self._panels.append(add_panel(self._figure, title, width, height))
        return self._panels[-1]

    @contextmanager
    def card(self, title: str, caption: Sequence[str]) -> Iterator[list[Axes]]:
        """Place the panels that are added meanwhile, whose list is yielded."""
        if self._cards.height > _FULL_HEIGHT:
            self.save_page()
        if not self._figure.axes:
            headline = self._heading(*self.headline, 13, "monospace")
            self._cards.place([headline], self._area_of(headline))
            self._cards.new_row()
        panels = self._panels = []
        yield panels
        flow = _Flow(_PANEL_GAP)
        for axes in panels:
            flow.place([axes], self._area_of(axes))
        columns = max(round(flow.width * 14), 40)
        # Lines break between phrases, or where one is too long.
        text = textwrap.fill(" · ".join(own.replace(" ", "\xa0") for own in caption), columns, break_on_hyphens=False)
        heading = self._heading(printable(title, max(columns * 3 // 4, 44)), text, 10)
        heading.set_position(heading.get_position().translated(0, _PANEL_GAP - self._area_of(heading).y0))
        self._cards.place([heading, *panels], Bbox.union([self._area_of(heading), flow.area]))

    def save_page(self) -> None:
        self.files.append(f"preview_{len(self.files) + 1}.png" if self.files else "preview.png")
        save(self._figure, self._folder / self.files[-1], self._cards.area.padded(_MARGIN))
        self._figure, self._cards = blank_figure(), _Flow(_CARD_GAP)

    def _heading(self, title: str, text: str, size: int, family: str = "sans-serif") -> Axes:
        axes = self._figure.add_axes((0, 0, 0.01, size / 60))
        axes.set_axis_off()
        axes.text(0, 1, title, size=size, weight="bold", va="top")
        axes.text(0, 0, text, family=family, va="top", linespacing=1.3)
        return axes

    def _area_of(self, axes: Axes) -> Bbox:
        """What they fill with their labels."""
        return (axes.get_tightbbox() or axes.bbox).transformed(self._figure.dpi_scale_trans.inverted())
