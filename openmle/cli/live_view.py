"""Draw a command's progress from its events. All text goes in as `Text`, so rich reads no markup."""

import math
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from openmle.reports.terminal import CONTROL
from openmle_evo.events import BatchStarted, Event, RunSnapshot, TrainingStep, WorkersSnapshot
from openmle_evo.search.clock import duration

WIDEST = 100
BAR = 20
BLOCKS = "▁▂▃▄▅▆▇█"
WORKERS_SHOWN = 6
RUNS_SHOWN = 6
OPERATORS = {"draft": "blue", "improve": "green", "debug": "yellow", "crossover": "magenta"}
BUDGETS: dict[str, tuple[str, Callable[[float], str]]] = {
    "budget": ("Time", lambda seconds: duration(round(seconds))),
    "evals": ("Nodes", "{:,}".format),
    "sandbox_budget": ("Sandbox", lambda seconds: duration(round(seconds))),
    "max_tokens": ("Tokens", "{:,}".format),
    "max_dollars": ("Cost", "${:,.2f}".format),
}

ViewRow = tuple[str, RenderableType, Text]


class LiveView:
    """The live view. `hear` only stores events; drawing happens on rich's thread, and reads copies."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._runs: dict[Path, RunSnapshot] = {}
        self._workers: WorkersSnapshot | None = None
        self._agenda: tuple[float, BatchStarted] | None = None
        self._ended = 0
        self._steps: list[tuple[float, TrainingStep]] = []

    def hear(self, event: Event) -> None:
        match event:
            case RunSnapshot(ended=True):
                self._runs.pop(event.folder, None)
                self._ended += 1
            case RunSnapshot():
                self._runs[event.folder] = event
            case WorkersSnapshot():
                self._workers = event
            case BatchStarted():
                self._agenda, self._ended = (time.monotonic(), event), 0
            case TrainingStep():
                self._steps.append((time.monotonic(), event))

    @contextmanager
    def shown(self) -> Iterator[None]:
        console = Console(stderr=True, soft_wrap=True)  # So that a command that was said can be copied whole.
        live = Live(
            console=console,
            get_renderable=self.draw,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
        )
        live.start(refresh=True)
        try:
            yield
        finally:
            with suppress(OSError):  # A run outlives its terminal.
                live.stop()

    def draw(self) -> RenderableType:
        runs, steps, rows = list(self._runs.values()), self._steps[:], list[ViewRow]()
        title = "training" if steps else ""
        if self._agenda:
            began, agenda = self._agenda
            done = agenda.runs - agenda.left + self._ended
            rows.append(_paced("Runs", done, agenda.runs, self._ended, time.monotonic() - began))
        if len(runs) == 1:
            (run,) = runs
            title = f"{run.task}: {run.phase}" + (f" in {run.folder}" if self._agenda else "")
            rows += [*_spending(run), *_best(run), *_moves(run.tally)]
        else:
            rows += [_briefly(run) for run in runs[:RUNS_SHOWN]]
        rows += _training(steps)
        if not rows and not self._workers:
            return _text(f"Starting ({duration(round(time.monotonic() - self._began))})", "dim")
        grid = Table.grid(padding=(0, 2), expand=True)
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(width=BAR, no_wrap=True)
        grid.add_column(ratio=1)
        for name, picture, words in rows:
            grid.add_row(_text(name), picture, words)
        writing = sum((Counter(run.writing) for run in runs), Counter[str]())
        body, heading = Group(grid, *_activity(self._workers, writing)), _text(title or "OpenMLE", "bold")
        return Panel(body, title=heading, title_align="left", border_style="dim", width=WIDEST)


def _spending(run: RunSnapshot) -> Iterator[ViewRow]:
    for key, (name, form) in BUDGETS.items():
        used = run.used[key]
        if limit := run.budgets.get(key):
            left = form(max(limit - used, 0))
            yield name, _bar(used, limit), _text(f"{form(used)} of {form(limit)}, {left} left")
        elif used and key != "sandbox_budget":
            yield name, "", _text(form(used))


def _best(run: RunSnapshot) -> Iterator[ViewRow]:
    if not run.records:
        yield "Best", "", _text("no program has worked yet", "dim")
        return
    now = run.used["budget"]
    times, fitnesses = zip(*run.records, strict=True)
    counts = [bisect_right(times, now * (at + 1) / BAR) for at in range(BAR)]
    trend = _spark([fitnesses[count - 1] for count in counts if count]).rjust(BAR)
    yield "Best", _text(trend, "green"), _text(run.best, "bold")
    since = duration(round(max(now - times[-1], 0)))
    yield "", "", _text(f"out of fold; {len(times) - 1} gain(s), and none for {since}", "dim")


def _moves(tally: Mapping[tuple[str, str], int]) -> Iterator[ViewRow]:
    by_operator: dict[str, Counter[str]] = defaultdict(Counter)
    for (operator, status), count in tally.items():
        by_operator[operator][status] = count
    total = sum(tally.values())
    for operator, colour in OPERATORS.items():
        if statuses := by_operator[operator]:
            words = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
            share = "■" * math.ceil(BAR * statuses.total() / total)
            yield operator.capitalize(), _text(share, colour), _text(words)


def _briefly(run: RunSnapshot) -> ViewRow:
    spent = max((run.used[key] / limit for key, limit in run.budgets.items()), default=0)
    name = "/".join(run.folder.parts[-2:])
    return "", _bar(spent, 1), _text(f"{name}: {run.used['evals']:,} nodes; {run.best or run.phase}")


def _training(steps: Sequence[tuple[float, TrainingStep]]) -> Iterator[ViewRow]:
    if not steps:
        return
    (began, first), (now, last) = steps[0], steps[-1]
    yield _paced("Steps", last.number, last.steps, last.number - first.number, now - began)
    series: dict[str, list[float]] = defaultdict(list)
    for _, step in steps:
        for name, value in step.figures.items():
            series[name].append(value)
    for name, values in sorted(series.items()):
        size = math.ceil(len(values) / BAR)
        means = [fmean(values[at : at + size]) for at in range(0, len(values), size)]
        yield (
            name,
            _text(_spark(list(filter(math.isfinite, means))), "cyan"),
            _text(f"{values[-1]:.3g}, from {values[0]:.3g}"),
        )


def _activity(workers: WorkersSnapshot | None, writing: Mapping[str, int]) -> Iterator[Text]:
    lines = [
        _text(f"{name} is writing {count} {'reply' if count == 1 else 'replies'}")
        for name, count in writing.items()
    ]
    if workers and workers.size:
        lines.append(_text(f"{len(workers.busy)} of {workers.size} worker(s) busy", "bold"))
        now = time.monotonic()
        for job, since in workers.busy[:WORKERS_SHOWN]:  # The longest running come first.
            lines.append(_text(f"{duration(now - since):>7}  {job}"))
        lines += [_text("         idle", "dim")] * (min(workers.size, WORKERS_SHOWN) - len(workers.busy))
    if lines:
        yield from (_text(""), *lines)


def _paced(name: str, done: int, total: int, timed: int, seconds: float) -> ViewRow:
    """`timed` of those that are done took `seconds`."""
    left = f", about {duration(round(seconds / timed * (total - done)))} left" if timed else ""
    return name, _bar(done, total), _text(f"{done:,} of {total:,}{left}")


def _bar(done: float, total: float) -> ProgressBar:
    return ProgressBar(total, done, width=BAR, complete_style="cyan", finished_style="cyan")


def _spark(values: Sequence[float]) -> str:
    low, high = min(values, default=0), max(values, default=0)
    return "".join(BLOCKS[round((value - low) / (high - low or 1) * (len(BLOCKS) - 1))] for value in values)


def _text(text: str, style: str = "") -> Text:
    return Text(CONTROL.sub("?", text).replace("\n", " "), style, no_wrap=True, overflow="ellipsis")
