"""The search's own costs, through the real command, with a scripted model.

python scripts/benchmarks/search.py busy|soak|kills
"""

import argparse
import contextlib
import os
import random
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))
from openmle_evo.journal import Journal
from tests.command import Started, model, openmle, predicting, show, table, until
from tests.scripted import Scripted, program

LIGHT = """\
import csv
with open("input/test.csv") as rows, open("submission.csv", "w") as out:
    out.write("id,y\\n")
    for row in csv.DictReader(rows):
        out.write(f"{{row['id']}},{{{} * float(row['a']) + float(row['b'])}}\\n")
"""


def light(request):
    """Distinct programs that take almost no time, a tenth of which fail."""
    slope = random.Random(request.number).uniform(0, 4)
    return program(LIGHT.format(slope if request.number % 10 else f"missing_{request.number % 70} * {slope}"))


def busy(folder, _):
    """Replies take 5 s and programs 1 s."""

    def script(request):
        return program(predicting(f"test.a * {request.number}", "import time; time.sleep(1)"))

    with Scripted(script, delay=5) as server:
        openmle(
            "search", *table(folder), *model(server), "--budget", "2m", "--folds", 1, "--out", folder / "run"
        )
    shown = show(folder / "run")
    nodes, workers = [node for node in shown["nodes"] if node["status"] == "ok"], min(os.cpu_count(), 8)
    work = sum(node["seconds"] for node in nodes) / workers
    span = max(node["finished"] for node in nodes) - min(node["finished"] - node["seconds"] for node in nodes)
    print(f"{len(nodes)} nodes from {len(server.requests)} requests on {workers} workers")
    print(f"busy {work / span:.1%} first to last execution, {work / shown['seconds']:.1%} overall")


def soak(folder, _, count=20_000):
    run, peak = folder / "run", 0
    with Scripted(light) as server:
        arguments = [*table(folder), *model(server), "--evals", count, "--folds", 1, "--out", run]
        with Started("search", *arguments) as search:
            while search.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, psutil.Process(search.pid).memory_info().rss)
                time.sleep(1)
        began = time.monotonic()
        ends = sorted(node["finished"] for node in show(run)["nodes"])
        shown = time.monotonic() - began
        size = sum(path.stat().st_size for path in run.iterdir())
        began = time.monotonic()
        with Started("resume", run, "--evals", count + 1) as resumed:
            until(lambda: len(server.requests) > count)
            resume = time.monotonic() - began
            resumed.finish()
    print(f"{len(ends):,} nodes; the driver's peak {peak / 1e6:.0f} MB; {size / 1e6:.0f} MB on disk")
    print(f"first thousand {ends[1000] - ends[0]:.1f} s, last thousand {ends[-1] - ends[-1001]:.1f} s")
    print(f"show --json {shown:.2f} s; from resume to its first request {resume:.1f} s")


def kills(folder, sandbox, count=20):
    """SIGKILL the command at random moments, start-up included, and resume it each time."""
    run, rng, before, slowest = folder / "run", random.Random(0), [], 0.0
    with Scripted(light, delay=0.1) as server:
        command = [
            "search",
            *table(folder),
            *model(server),
            "--sandbox",
            sandbox,
            "--budget",
            "1h",
            "--out",
            run,
        ]
        for _ in range(count):
            with Started(*(["resume", run] if before else command)) as search:
                if not before:
                    until((run / "best.py").exists)
                deadline = time.monotonic() + rng.uniform(0.5, 10)
                while time.monotonic() < deadline:
                    search.family()
                    time.sleep(0.1)
                assert search.poll() is None, search.finish().err
                search.kill()
                killed = time.monotonic()
                until(lambda: not _alive(search) and not (sandbox == "docker" and _containers()))
                slowest = max(slowest, time.monotonic() - killed)
            with Journal.read(run) as journal:
                assert journal.state == "interrupted"
                after = list(journal.nodes())
            assert after[: len(before)] == before and len({node.id for node in after}) == len(after)
            before = after
        openmle("resume", run, "--evals", len(before) + 50)
    with contextlib.closing(sqlite3.connect(run / "journal.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        (twice,) = database.execute("SELECT count(*) - count(DISTINCT move) FROM calls").fetchone()
    print(f"{count} kills over {len(before):,} nodes: none lost or doubled; {twice} replies asked for twice")
    print(f"the last process or container was gone at most {slowest:.1f} s after a kill")


def _alive(search):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(process.status() != psutil.STATUS_ZOMBIE for process in search.family())
    return True


def _containers():
    import docker

    return docker.from_env().containers.list(sparse=True)


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (busy, soak, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--sandbox", default="local", help="for kills; docker needs an engine of its own")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[options.benchmark](Path(scratch), options.sandbox)
