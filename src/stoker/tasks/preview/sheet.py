"""Pages of cards. A card is a heading over some panels; both flow like words, by their measured sizes."""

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


class Sheet:
    """One page. Use it within `plain_style`, and save the `area` of its `figure`."""

    def __init__(self) -> None:
        # One inch, so that positions are in inches. The axes lie outside it, which saving an area allows.
        self.figure = FigureCanvasAgg(Figure((1, 1), dpi=100)).figure
        self._cards = _Flow(_CARD_GAP)
        self._panels: list[Axes] = []

    @property
    def area(self) -> Bbox:
        return self._cards.area.padded(_MARGIN)

    @property
    def is_full(self) -> bool:
        return self._cards.height > _FULL_HEIGHT

    def headline(self, title: str, lines: Sequence[str]) -> None:
        heading = self._heading(title, "\n".join(lines), 13, "monospace")
        self._cards.place([heading], self._area_of(heading))
        self._cards.new_row()

    def panel(self, title: str, width: float, height: float) -> Axes:
        """The `Panel` of the card that is being drawn."""
        title = "\n".join(printable(line, 80) for line in title.split("\n"))
        self._panels.append(self.figure.add_axes((0, 0, width, height), title=title))
        return self._panels[-1]

    @contextmanager
    def card(self, title: str = "", caption: Sequence[str] = ()) -> Iterator[list[Axes]]:
        """Place the panels that are added meanwhile, whose list is yielded."""
        panels = self._panels = []
        yield panels
        flow = _Flow(_PANEL_GAP)
        for axes in panels:
            flow.place([axes], self._area_of(axes))
        if not title:
            self._cards.place(panels, flow.area)
            return
        columns = max(round(flow.width * 14), 40)
        # Lines break between phrases, or where one is too long.
        text = textwrap.fill(" · ".join(own.replace(" ", "\xa0") for own in caption), columns, break_on_hyphens=False)
        heading = self._heading(printable(title, max(columns * 3 // 4, 44)), text, 10)
        heading.set_position(heading.get_position().translated(0, _PANEL_GAP - self._area_of(heading).y0))
        self._cards.place([heading, *panels], Bbox.union([self._area_of(heading), flow.area]))

    def _heading(self, title: str, text: str, size: int, family: str = "sans-serif") -> Axes:
        axes = self.figure.add_axes((0, 0, 0.01, size / 60))
        axes.set_axis_off()
        axes.text(0, 1, title, size=size, weight="bold", va="top")
        axes.text(0, 0, text, family=family, va="top", linespacing=1.3)
        return axes

    def _area_of(self, axes: Axes) -> Bbox:
        """What they fill with their labels."""
        return (axes.get_tightbbox() or axes.bbox).transformed(self.figure.dpi_scale_trans.inverted())
