"""What every page shares: its frame and style, the embedded plotting library, and escaping."""

import html
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

COLOURS = ("#7d8592", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8b5cf6")
"""Grey for a control, then hues that stay distinct to the colour-blind. All show on white and on black."""
GRID, CLEAR = "rgba(128, 140, 160, 0.2)", "rgba(0, 0, 0, 0)"

_TEMPLATES = Environment(
    loader=PackageLoader("openmle.reports.html"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, title: str, library: str = "", **values: Any) -> str:
    """Render a template that extends base.html. Every value is escaped, but for what `plot` returns.

    The page holds Plotly's script, unless `library` gives the relative address of a copy.
    """
    plotly = "" if library else Markup(get_plotlyjs())
    return _TEMPLATES.get_template(template).render(title=title, library=library, plotly=plotly, **values)


def label(text: str) -> str:
    """Escape text that goes into a figure: Plotly reads tags in it, links among them."""
    return html.escape(text, quote=False)


def plot(figure: Figure, name: str, height: int) -> Markup:
    """Style a figure, and return it as HTML for a template. `name` is the element's id."""
    figure.update_layout(
        template="plotly_white",
        height=height,
        paper_bgcolor=CLEAR,
        plot_bgcolor=CLEAR,
        hoverlabel={"bgcolor": "white", "font": {"color": "#1f2937"}},
        font={"family": "system-ui, sans-serif", "size": 13, "color": "#1f2937"},
        margin={"l": 10, "r": 10, "t": 30, "b": 10},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.0, "x": 0},
    )
    figure.update_xaxes(automargin=True, gridcolor=GRID, zerolinecolor=GRID)
    figure.update_yaxes(automargin=True, gridcolor=GRID, zerolinecolor=GRID)
    config = {"displaylogo": False, "modeBarButtons": [["toImage", "zoom2d", "pan2d", "resetScale2d"]]}
    return Markup(
        figure.to_html(config, include_plotlyjs=False, full_html=False, div_id=name, default_height=height)
    )
