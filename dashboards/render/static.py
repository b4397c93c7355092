"""Charts as PDF, SVG or PNG, drawn by matplotlib so that no browser is needed."""

import warnings
from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dashboards.labels import lines_of, printable, shortened, text_width
from dashboards.render.chart import (
    INK,
    SIDES,
    Axis,
    Bars,
    Cells,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
    Texts,
    shares_title,
)

_USUAL = "DejaVu Sans"


def fonts_for(text: str) -> tuple[list[str], str]:
    """List the font families to try in order, and the characters that none of them has."""
    families = [_USUAL]
    missing = {sign for sign in text if sign != "\n"} - _signs(font_manager.findfont(_USUAL))
    # Not matplotlib's cached list, which would lack a font that was installed on our advice.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=_plainest_first):
        if missing and (found := missing & _signs(path)):
            font_manager.fontManager.addfont(path)
            families.append(FT2Font(path).family_name)
            missing -= found
    return families, "".join(sign for sign in dict.fromkeys(text) if sign in missing)


def _plainest_first(path: str) -> tuple[bool, bool, str]:
    return "regular" not in path.lower(), "sans" not in path.lower(), path


@cache
def _signs(path: str) -> set[str]:
    """Return the characters that a font can draw as outlines."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return set()
    is_usable = font.scalable and "lastresort" not in font.family_name.lower().replace(" ", "")
    return set(map(chr, font.get_charmap())) if is_usable else set()


WIDTHS = {1: 3.25, 2: 6.75}
"""In inches, by the columns spanned: ICML's, and within a few percent of other venues'."""
MOST_HEIGHT = 8.0
"""In inches. It leaves an inch of those venues' pages for the author's caption."""
_SMALL = 6.5
_CHARACTER, _LINE = 0.056, 0.125  # of small text, in inches
_MOST_VECTOR_CELLS = 20_000
_MARKERS = {
    "circle": "o",
    "triangle-up": "^",
    "square": "s",
    "diamond": "D",
    "triangle-down": "v",
    "pentagon": "p",
    "x": "X",
    "x-thin": "x",
    "cross": "P",
    "hexagon": "h",
    "triangle-left": "<",
    "triangle-right": ">",
    "star": "*",
}
# The two libraries size these differently; this evens out their weight on the page.
_ENLARGED = {"diamond": 0.85, "square": 0.9, "star": 1.3, "x": 1.15, "cross": 1.15}
_BOLD = ("star", "x-thin")
STYLE: Any = {
    "pdf.fonttype": 42,  # TrueType: many venues refuse the default, Type 3
    "svg.hashsalt": "dllm-search",  # the same data gives the same file
    "font.size": 7,
    "axes.labelsize": 7.5,
    "axes.titlesize": 7.5,
    "legend.fontsize": _SMALL,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
}
_UNDATED: Any = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def render_static(chart: Chart, ending: str, columns: int = 2) -> tuple[bytes, str]:
    """Return a file's content, and the characters that it shows as boxes for want of a font."""
    file, words = BytesIO(), _words(chart.narrowed if columns == 1 else chart)
    families, missing = fonts_for(printable(words).replace("\t", " "))
    fonts: Any = {"font.family": [*families, "sans-serif"]}
    if families[1:]:  # an OpenType font, as most for Chinese are, cannot be embedded as TrueType
        fonts["pdf.fonttype"] = 3
    if missing:
        fonts["svg.fonttype"] = "none"  # as text, for the reader's fonts
    with mpl.rc_context(STYLE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s)Glyph \d+ .*missing from")
        draw(chart, columns).savefig(
            file, format=ending[1:], dpi=300, metadata=_UNDATED.get(ending)
        )
    return file.getvalue(), "" if ending == ".svg" else missing


def _words(chart: Chart) -> str:
    """Return all the text that is drawn."""
    words = [chart.caption, chart.note, *map(shortened, chart.legend)]
    for panel in chart.panels:
        words += [panel.title, panel.x.label, panel.y.label]
        words += [name for axis in (panel.x, panel.y) for name in (axis.ticks or {}).values()]
    words += [text for mark in chart.marks if isinstance(mark, Texts) for text in mark.texts]
    return " ".join(words)


def draw(chart: Chart, columns: int) -> Figure:
    chart, width = chart.narrowed if columns == 1 else chart, WIDTHS[columns]
    footer = lines_of(f"{chart.caption}\n{chart.note}", int(width / _CHARACTER * 1.15))
    figure = Figure(layout="constrained")
    height = _add_legend(figure, chart, width, chart.height) + len(footer) * _LINE
    figure.set_size_inches(width, min(height, MOST_HEIGHT))
    figure.supxlabel("\n".join(footer), x=0.03 / width, ha="left", fontsize=6, color="0.3")
    grid = figure.add_gridspec(len(chart.rows), chart.columns, height_ratios=chart.row_shares)
    for row, (panels, share) in enumerate(zip(chart.rows, chart.row_shares, strict=True)):
        for column, panel in enumerate(panels):
            axes = figure.add_subplot(grid[row, :] if panel.fills_row else grid[row, column])
            own_width = width if panel.fills_row else width / chart.columns
            _draw_panel(axes, panel, own_width, share * chart.height)
            if not shares_title(panels):
                axes.set_title(printable(panel.title), pad=3)
            elif column == 0:
                axes.set_title(printable(panel.title), loc="left", pad=3)
    figure.align_ylabels()
    return figure


def _add_legend(figure: Figure, chart: Chart, width: float, height: float) -> float:
    """Add the legend, and return the height that the figure then needs."""
    if not chart.legend:
        return height
    labels = [shortened(label) for label in chart.legend]
    handles = [Line2D([], [], **_look(style, in_legend=True)) for style in chart.legend.values()]
    options: Any = {"frameon": False, "handlelength": 1.5, "columnspacing": 1, "borderpad": 0}
    if chart.legend_beside and width > WIDTHS[1] and chart.columns == 1:
        figure.legend(handles, labels, loc="outside right upper", labelspacing=0.8, **options)
        return max(height, len(labels) * 0.18)
    font = font_manager.FontProperties(size=_SMALL)
    points = [text_to_path.get_text_width_height_descent(text, font, False)[0] for text in labels]
    for count in range(len(labels), 0, -1):
        stacks = np.array_split(points, count)
        if sum(1.06 * stack.max() / 72 + 0.3 for stack in stacks) <= width:
            break
    figure.legend(handles, labels, loc="outside upper center", ncols=count, **options)
    return height + len(stacks[0]) * 0.14


def _draw_panel(axes: Axes, panel: Panel, width: float, height: float) -> None:
    for layer, mark in enumerate(panel.marks):
        if isinstance(mark, Points):  # Markers are not clipped, so that one on an edge stays whole.
            is_inside = panel.x.holds(np.asarray(mark.x)) & panel.y.holds(np.asarray(mark.y))
            mark = replace(mark, y=np.where(is_inside, mark.y, np.nan))
        _draw_mark(axes, mark, 2 + layer / len(panel.marks), width)
    axes.set(xscale="log" if panel.x.log else "linear", yscale="log" if panel.y.log else "linear")
    axes.set(xlim=panel.x.limits, ylim=panel.y.limits)
    across = panel.x.fitted(0.7 * width / _CHARACTER)
    _set_axis(axes.xaxis, across, min(8, 1 + int(width * 1.7)))
    _set_axis(axes.yaxis, panel.y, min(6, 1 + int(height * 2.5)))
    if names := list((across.ticks or {}).values()):
        longest = max(text_width(line) for name in names for line in name.split("\n"))
        if longest > 5 and longest * _CHARACTER * len(names) > width:
            axes.tick_params("x", labelrotation=90)
    for side, spine in axes.spines.items():
        is_axis = side in ("left", "bottom")
        spine.set_visible(panel.frame == "box" or (panel.frame == "axes" and is_axis))
    if panel.frame == "none":
        axes.tick_params(length=0)
    if panel.square:
        axes.set_box_aspect(1)


def _set_axis(drawn: Any, axis: Axis, most_ticks: int) -> None:
    drawn.set_label_text(printable(axis.label))
    if axis.ticks is None:
        drawn.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 5, 10]))
        drawn.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 9) + 0:,.10g}"))
    else:
        ticks = {
            at: n for at, n in axis.ticks.items() if min(axis.limits) <= at <= max(axis.limits)
        }
        drawn.set_ticks(list(ticks), [printable(name) for name in ticks.values()])
    drawn.set_ticks([], minor=True)
    if axis.upright:
        drawn.set_tick_params(labelrotation=90, labelsize=_SMALL, length=1.5, pad=1)
    if not axis.numbered:
        drawn.set_tick_params(label1On=False, length=0)
    if axis.grid:
        drawn.grid(color="0.92", linewidth=0.5)


def _draw_mark(axes: Axes, mark: Mark, layer: float, width: float) -> None:
    match mark:
        case Points():
            bars: Any = {"colors": mark.style.colour, "lw": 0.6, "alpha": 0.7, "zorder": layer}
            if mark.x_span:
                axes.hlines(mark.y, *mark.x_span, **bars)
            if mark.y_span:
                axes.vlines(mark.x, *mark.y_span, **bars)
            axes.plot(
                mark.x, mark.y, zorder=layer, clip_on=False, in_layout=False, **_look(mark.style)
            )
        case Line():
            axes.plot(mark.x, mark.y, zorder=layer, **_look(mark.style))
        case Bars():
            axes.barh(mark.y, mark.lengths, 0.65, color=mark.colours)
        case Cells():
            _draw_cells(axes, mark, layer, 0.12 / width)
        case Texts():
            across, up = SIDES[mark.side]
            for x, y, text in zip(mark.x, mark.y, mark.texts, strict=True):
                axes.annotate(
                    printable(text),
                    (x, y),
                    (3.5 * across, 3 * up),
                    textcoords="offset points",
                    ha=("center", "left", "right")[across],
                    va=("center", "bottom", "top")[up],
                    fontsize=_SMALL,
                    rotation=90 if mark.upright else 0,
                    bbox={"fc": "white", "ec": "none", "alpha": 0.85, "pad": 0.8},
                )


def _draw_cells(axes: Axes, cells: Cells, layer: float, bar_width: float) -> None:
    height, width = np.shape(cells.values)
    is_rasterized = height * width > _MOST_VECTOR_CELLS
    mesh = axes.pcolormesh(
        np.arange(width + 1) - 0.5,
        np.arange(height + 1) - 0.5,
        np.ma.masked_invalid(cells.values),
        cmap=LinearSegmentedColormap.from_list("ramp", list(cells.ramp)),
        vmin=0,
        vmax=1,
        zorder=layer,
        edgecolors="face",  # or a PDF viewer shows a pale seam between cells
        linewidth=0 if is_rasterized else 0.2,
        rasterized=is_rasterized,
    )
    if cells.scale:
        bar = axes.figure.colorbar(
            mesh, cax=axes.inset_axes((1 + bar_width, 0, bar_width, 1)), label=cells.scale
        )
        assert bar.solids is not None
        bar.solids.set(rasterized=False, edgecolor="face")


def _look(style: Style, in_legend: bool = False) -> dict[str, Any]:
    opacity = max(style.opacity, 0.6) if in_legend else style.opacity
    if style.marker is None:
        dashes = (0, (3, 2)) if style.dashed else "-"
        return {"color": style.colour, "lw": style.size, "ls": dashes, "alpha": opacity}
    return {
        "ls": "none",
        "marker": _MARKERS[style.marker],
        "ms": style.size * _ENLARGED.get(style.marker, 1),
        "mfc": "none" if style.fill == "hollow" else style.colour,
        "mec": INK if style.fill == "outlined" else style.colour,
        "mew": 0 if style.fill == "solid" else 0.9 if style.marker in _BOLD else 0.6,
        "alpha": opacity,
    }
