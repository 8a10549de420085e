"""A run's best-so-far curves and diagnostics."""

from collections.abc import Sequence

from markupsafe import Markup
from plotly.graph_objects import Figure, Heatmap, Scatter

from openmle.reports.html.base import COLOURS, label, plot
from openmle_evo.ensemble.diagnostics import Bin, Confusion, Diagnostics, Residuals
from openmle_evo.records.node import Node
from openmle_gym.system.digits import score_text
from openmle_gym.task import Task

OPERATORS = {"draft": COLOURS[1], "improve": COLOURS[3], "debug": COLOURS[5], "crossover": COLOURS[4]}
GUIDE = {"color": "#9ca3af", "width": 1, "dash": "dot"}
LONGEST_NAME = 24


def best_so_far(
    task: Task, name: str, unit: str, incumbents: Sequence[Node], amounts: Sequence[float], total: float
) -> Markup:
    """Plot the best score against spending. `amounts` are what was spent when each incumbent finished."""
    scores = [node.score for node in incumbents]
    line = {"shape": "hv", "color": COLOURS[0], "width": 1.5}
    figure = Figure(
        Scatter(x=[*amounts, total], y=[*scores, scores[-1]], mode="lines", line=line, hoverinfo="skip")
    )
    figure.add_scatter(
        x=amounts,
        y=scores,
        mode="markers",
        marker={"color": [OPERATORS[node.operator] for node in incumbents], "size": 9},
        cliponaxis=False,
        customdata=[node.id for node in incumbents],
        hovertext=[
            label(f"node {n.id}: {n.operator}, {n.family}, {score_text(n.score or 0)}") for n in incumbents
        ],
        hoverinfo="text",
    )
    figure.update_layout(
        showlegend=False, xaxis={"title": unit, "rangemode": "tozero"}, yaxis_title=label(task.metric)
    )
    figure.update_yaxes(ticklabelstandoff=6)
    return plot(figure, f"by-{name}", 240)


def diagnostics(found: Diagnostics) -> list[Markup]:
    """Plot the residuals, confusion matrix and calibration curve, whichever the task has."""
    figures = {f"residuals-{at}": _residuals(one) for at, one in enumerate(found.residuals)}
    if len(found.residuals) == 1:
        figures["agreement"] = _agreement(found.residuals[0])
    if found.confusion:
        figures["confusion"] = _confusion(found.confusion)
    if found.calibration:
        figures["calibration"] = _calibration(found.calibration)
    tall = found.confusion and len(found.confusion.classes) > 10
    return [plot(figure, name, 560 if tall else 380) for name, figure in figures.items()]


def _confusion(found: Confusion) -> Figure:
    names = [_short(name) for name in found.classes] + ["<i>all others</i>"] * found.others
    shares = [[count / (sum(row) or 1) for count in row] for row in found.counts]
    figure = Figure(
        Heatmap(
            z=shares,
            text=[[f"{count:,}" if count else "" for count in row] for row in found.counts],
            texttemplate="%{text}",
            hovertemplate="%{z:.1%} of this true class<extra></extra>",
            colorscale=["#f8fafc", COLOURS[1]],
            zmin=0,
            zmax=1,
            showscale=False,
            xgap=2,
            ygap=2,
        )
    )
    ticks = {"tickvals": list(range(len(names))), "ticktext": names, "showgrid": False, "zeroline": False}
    figure.update_xaxes(title="predicted class", **ticks)
    return figure.update_yaxes(title="true class", autorange="reversed", **ticks)


def _calibration(bins: Sequence[Bin]) -> Figure:
    figure = Figure(Scatter(x=[0, 1], y=[0, 1], mode="lines", line=GUIDE, hoverinfo="skip"))
    figure.add_scatter(
        x=[one.stated for one in bins],
        y=[one.observed for one in bins],
        customdata=[one.count for one in bins],
        hovertemplate="stated %{x:.1%}, true in %{y:.1%} of %{customdata:,}<extra></extra>",
        mode="lines+markers",
        marker={"color": COLOURS[1], "size": 8},
    )
    return figure.update_layout(
        showlegend=False, xaxis_title="stated probability", yaxis_title="share that was true"
    )


def _residuals(found: Residuals) -> Figure:
    errors = [actual - predicted for actual, predicted in zip(found.actual, found.predicted, strict=True)]
    return _cloud(found, errors, "actual less predicted").add_hline(0, line=GUIDE)


def _agreement(found: Residuals) -> Figure:
    ends = [min(found.predicted), max(found.predicted)]
    figure = _cloud(found, found.actual, "actual")
    return figure.add_scatter(x=ends, y=ends, mode="lines", line=GUIDE, hoverinfo="skip")


def _cloud(found: Residuals, values: Sequence[float], title: str) -> Figure:
    marker = {"color": COLOURS[1], "size": 6, "opacity": 0.5}
    figure = Figure(Scatter(x=found.predicted, y=values, mode="markers", marker=marker, hoverinfo="x+y"))
    return figure.update_layout(
        showlegend=False, xaxis_title=f"predicted {_short(found.target)}", yaxis_title=title
    )


def _short(name: str) -> str:
    return label(name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}…")
