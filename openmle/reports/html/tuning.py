"""A tuning's page: every candidate against the incumbent and the floor, and what became of it."""

from itertools import accumulate

from markupsafe import Markup
from plotly.graph_objects import Figure, Scatter

from openmle.reports.html.base import COLOURS, label, plot, render
from openmle.reports.text import ablation, tuning
from openmle_evo.experiments.harness_tuning.record import TuningRecord

MARKERS = {
    "refused": ("#d55e00", "x"),
    "outscored": ("#0072b2", "circle"),
    "accepted": ("#009e73", "diamond"),
}


def page(record: TuningRecord) -> str:
    """Render a tuning's page."""
    edits: ablation.TextTable = [("candidate", "component", "edit", "hypothesis")]
    edits += [(one.name, e.component, str(e), e.hypothesis) for one in record.candidates for e in one.edits]
    return render(
        "tuning.html",
        "Tuning the harness",
        scope=tuning.scope(record),
        outcome=tuning.outcome(record),
        plots=[_course(record, "skill", "mean skill"), _course(record, "cost", tuning.unit(record))],
        candidates=[(*row[:-2], row[-1]) for row in tuning.candidates(record)],
        edits=edits,
    )


def _course(record: TuningRecord, measure: str, title: str) -> Markup:
    figure, grey = Figure(), COLOURS[0]
    values = [getattr(score, measure) for score in record.standings(record.plan.rounds)]
    figure.add_trace(
        Scatter(y=values, name="incumbent", mode="lines", line={"color": COLOURS[1], "shape": "hv"})
    )
    if measure == "skill" and record.plan.gates:
        floor = [best - record.tolerance for best in accumulate(values, max)]
        line = {"color": grey, "shape": "hv", "dash": "dot"}
        figure.add_trace(Scatter(y=floor, name="floor", mode="lines", line=line))
    repeats = [getattr(score, measure) for score in record.repeats]
    figure.add_trace(
        Scatter(x=[0] * len(repeats), y=repeats, name="repeats", mode="markers", marker_color=grey)
    )
    for verdict, (colour, symbol) in MARKERS.items():
        if found := [one for one in record.candidates if one.verdict == verdict]:
            figure.add_trace(
                Scatter(
                    x=[one.round for one in found],
                    y=[getattr(one.score, measure) for one in found],
                    hovertext=[label(f"{one.name}: {one.reason}") for one in found],
                    name=verdict,
                    mode="markers",
                    marker={"color": colour, "symbol": symbol, "size": 10},
                )
            )
    figure.update_xaxes(title="round", dtick=1 + record.plan.rounds // 20, zeroline=False)
    figure.update_yaxes(title=title)
    return plot(figure, measure, 360)
