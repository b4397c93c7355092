"""HTML pages that need no network: every script and style is inside them."""

import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dashboards.labels import printable
from dashboards.render.interactive import page_figure

_templates = Environment(
    loader=PackageLoader("dashboards"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"plotly": page_figure, "printable": printable}
_templates.filters["split_at_code"] = re.compile("`([^`]+)`").split
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render_page(template: str, **values: Any) -> str:
    library = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return _templates.get_template(template).render(plotly_library=library, **values)
