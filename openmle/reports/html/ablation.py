"""An ablation's page: its tables, a forest plot and best-so-far curves."""

from itertools import cycle
from typing import get_args

import numpy as np
from markupsafe import Markup
from plotly.graph_objects import Figure, Scatter

from openmle.reports.html.base import COLOURS, label, plot, render
from openmle.reports.text import ablation
from openmle_evo.experiments.ablation.cells import Axis
from openmle_evo.experiments.ablation.pairs import complete, mean_over_tasks
from openmle_evo.experiments.ablation.report import Report
from openmle_evo.experiments.statistics import Effect

POINTS = 200
MOST_ROWS = 60
"""Past this, the forest plot leaves the single tasks out."""
VERDICTS = {"better": "#009e73", "worse": "#d55e00"}


def page(report: Report) -> str:
    """Render an ablation's page. It links to a page in each run's folder."""
    cells: ablation.TextTable = [
        ("folder", "best", "ensemble", "unseen rows", "nodes", "tokens", "sandbox s")
    ]
    for cell in report.cells:
        counts = [f"{count:,}" for count in (cell.rows, cell.cost.nodes, cell.cost.tokens)]
        skills = f"{cell.best:.4f}", f"{cell.ensemble:.4f}"
        cells.append((cell.folder, *skills, *counts, f"{cell.cost.sandbox_seconds:,.1f}"))
    several = len(report.tasks) > 1 and len(report.tasks) * len(report.comparisons) <= MOST_ROWS
    spent = [axis for axis in get_args(Axis) if any(getattr(cell.cost, axis) for cell in report.cells)]
    return render(
        "ablation.html",
        f"Ablation: {', '.join(arm.name for arm in report.arms)}",
        verdict=ablation.verdict(report),
        scope=ablation.scope(report),
        comparisons=ablation.comparisons(report),
        notes=ablation.notes(report),
        several=several,
        forest=_forest(report, several),
        curves=[_curves(report, axis) for axis in spent],
        arms=ablation.arms(report),
        scores=ablation.scores(report),
        settings=ablation.settings(report),
        cells=cells,
    )


def _forest(report: Report, with_tasks: bool) -> Markup | None:
    figure, ticks = Figure(), list[str]()

    def row(name: str, effect: Effect, colour: str, symbol: str, size: int) -> None:
        bar = None
        if effect.low is not None and effect.high is not None:
            above, below = effect.high - effect.difference, effect.difference - effect.low
            bar = {
                "array": [above],
                "arrayminus": [below],
                "color": colour,
                "thickness": size / 5,
                "width": 0,
            }
        marker = {"color": colour, "symbol": symbol, "size": size}
        point = {"x": [effect.difference], "y": [len(ticks)], "hovertext": label(str(effect))}
        figure.add_trace(Scatter(**point, mode="markers", error_x=bar, marker=marker, hoverinfo="text"))
        # The name goes above its bar, which leaves the whole width to the plot on a phone.
        place = {"xref": "paper", "x": 0, "xanchor": "left", "y": len(ticks), "yshift": 15}
        figure.add_annotation(**place, text=name, showarrow=False)
        ticks.append(name)

    for one in report.comparisons:
        if one.effect:
            name = f"<b>{label(one.contrast)}: {ablation.measure(one)}</b>"
            row(name, one.effect, VERDICTS.get(one.effect.verdict, COLOURS[1]), "diamond", 13)
            for task, effect in one.by_task.items() if with_tasks else ():
                row(label(task), effect, "#9ca3af", "circle", 7)
    if not ticks:
        return None
    figure.update_layout(showlegend=False)
    figure.update_xaxes(title="difference in skill", rangemode="tozero")
    figure.update_yaxes(range=[len(ticks) - 0.5, -0.7], visible=False)
    figure.add_vline(0, line={"color": COLOURS[0], "width": 1})
    return plot(figure, "forest", 100 + 40 * len(ticks))


def _curves(report: Report, axis: Axis) -> Markup:
    pairs = complete(report.cells, [arm.name for arm in report.arms])
    figure, settled = Figure(), []
    for arm, colour in zip(report.arms, cycle(COLOURS)):
        cells = [pair[arm.name] for pair in pairs]
        most = max(getattr(cell.cost, axis) for cell in cells)
        amounts = np.unique(np.linspace(0, most, POINTS, dtype=type(most))).tolist()
        skills = [mean_over_tasks(pairs, [cell.within(axis, amount) for cell in cells]) for amount in amounts]
        line = {"color": colour, "shape": "hv", "width": 2}
        figure.add_trace(Scatter(x=amounts, y=skills, name=label(arm.name), mode="lines", line=line))
        begun = max((getattr(cell.steps[0].cost, axis) for cell in cells if cell.steps), default=0)
        settled += [skill for amount, skill in zip(amounts, skills, strict=True) if amount >= begun]
    # Runs count as -1 until a program works, which would flatten all that follows.
    margin = 0.1 * (max(settled) - min(settled)) or 0.05
    figure.update_yaxes(title="skill", range=[min(settled) - margin, max(settled) + margin])
    figure.update_xaxes(title=ablation.UNITS[axis], rangemode="tozero")
    figure.update_layout(hovermode="x unified")
    return plot(figure, axis, 320 + 10 * len(report.arms))
