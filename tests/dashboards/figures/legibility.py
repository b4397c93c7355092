"""Finds the labels of a figure that cannot be read."""

from itertools import combinations

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from dashboards.render import static
from dashboards.render.pages import render_page


def misplaced_labels(chart):
    """The labels that leave the static figure or overprint another, at either width."""
    found = []
    for columns in (1, 2):
        with mpl.rc_context(static.STYLE):
            figure = static.draw(chart, columns)
            found += _misplaced(_boxes(figure), figure.bbox)
    return found


def open_figure(page, chart, folder):
    (folder / "figure.html").write_text(render_page("figure.html", chart=chart, name="figure"))
    page.goto((folder / "figure.html").as_uri())
    page.wait_for_selector(".cartesianlayer", state="attached")


def misplaced_on_page(page):
    """The labels that leave the figure which a browser shows, or overprint another."""
    read = """items => items.filter((item) => item.textContent.trim()).map((item) => {
        const { left, top, right, bottom } = item.getBoundingClientRect();
        return [item.textContent, [[left, top + 2], [right, bottom - 2]]];
    })"""  # less the blank above and below a line's letters
    boxes = [(text, Bbox(ends)) for text, ends in page.locator("figure text").evaluate_all(read)]
    return _misplaced(boxes, Bbox.from_bounds(*page.locator("figure").bounding_box().values()))


def _misplaced(boxes, page):
    room = page.padded(1)
    outside = [text for text, box in boxes if not all(room.contains(*p) for p in box.corners())]
    return outside + [(a, b) for (a, one), (b, two) in combinations(boxes, 2) if one.overlaps(two)]


def _boxes(figure):
    FigureCanvasAgg(figure).draw()
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
    for axes in figure.axes:
        texts += [child for child in axes.get_children() if isinstance(child, Text)]
        texts += [axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            texts += [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
    shown = (text for text in texts if text.get_visible() and text.get_text())
    return [(text.get_text(), Text.get_window_extent(text)) for text in shown]
