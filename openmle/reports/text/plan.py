"""A search's plan in words, as `--dry-run` prints it."""

import textwrap

from openmle.reports.terminal import table
from openmle_evo.records.search_plan import Estimate, SearchPlan
from openmle_evo.search.clock import duration

WIDTH = 96


def describe(plan: SearchPlan) -> str:
    """Format the plan, and then the first prompt if there is one."""
    limits, preparing = plan.limits, plan.limits.prepare_seconds or plan.limits.seconds
    folds = f"up to {plan.folds}; fewer if the first program is slow" if plan.folds_open else str(plan.folds)
    rows = [
        *_workers(plan),
        (
            "Devices",
            ", ".join(plan.devices) or ("GPUs that Ray assigns" if plan.workers[0].gpus else "CPUs only"),
        ),
        ("Sandbox", plan.sandbox),
        ("Folds", folds),
        (
            "Rows",
            "{labelled:,} labelled, of which {sealed:,} are sealed; {test:,} to predict. "
            "A fold trains on {training:,} and is scored on {held_out:,}.".format_map(plan.rows),
        ),
        ("Seconds", f"{duration(limits.aim)} for each fit while candidates compete"),
        (
            "Limits",
            f"{duration(limits.seconds)} for an execution, {duration(preparing)} for a prepare_NAME, "
            f"{limits.disk / 1e9:.3g} GB of files",
        ),
        ("Budget", duration(plan.budget) if plan.budget else "none in time"),
        ("Kept back", _kept_back(plan)),
        ("Candidates", _candidates(plan.slow, "all its seconds")),
        ("", _candidates(plan.quick, duration(max(plan.quick.fit_seconds, 0.1)))),
        ("", "Both assume that prepare takes no time and that no candidate fails or stops early."),
        *_cost(plan),
    ]
    lines = [
        ("" if at else name, line)
        for name, text in rows
        for at, line in enumerate(textwrap.wrap(text, WIDTH, break_on_hyphens=False))
    ]
    of_batch = f", the first of {plan.runs} runs" if plan.runs > 1 else ""
    messages = (f"==== {message['role']} ====\n{message['content']}" for message in plan.prompt)
    return "\n\n".join([f"The plan for {plan.task}{of_batch}\n{table(lines)}", *messages])


def _workers(plan: SearchPlan) -> list[tuple[str, str]]:
    return [("" if at else "Workers", str(kind)) for at, kind in enumerate(plan.workers)]


def _kept_back(plan: SearchPlan) -> str:
    if not plan.budget:
        return "nothing: promotion and long fits need a --budget"
    refits = f"at most {duration(plan.kept_for_refits)} for the ensemble and its refits"
    if not plan.kept_for_long_fits:
        return refits
    return (
        f"{duration(plan.kept_for_promotion)} for promotion and {duration(plan.kept_for_long_fits)} for long "
        f"fits, if the best program may gain from more time or rows; otherwise {refits}"
    )


def _candidates(estimate: Estimate, takes: str) -> str:
    flag = estimate.limited_by.replace("_", "-")
    count = f"{estimate.candidates:,}" if flag == "evals" else f"about {_rough(estimate.candidates)}"
    return f"{count} if a fit takes {takes}, on {estimate.folds} fold(s); --{flag} ends the search"


def _cost(plan: SearchPlan) -> list[tuple[str, str]]:
    if not plan.reply_seconds:
        return []
    low, high = sorted((plan.slow, plan.quick), key=lambda estimate: estimate.tokens)
    prompt, reply = map(_rough, plan.move_tokens)
    dollars = "unknown; give --input-price and --output-price"
    if low.dollars is not None and high.dollars is not None:
        dollars = (
            f"about {_span(f'${low.dollars:,.2f}', f'${high.dollars:,.2f}')}, with no discount for caching"
        )
    return [
        (
            "Tokens",
            f"about {_span(_rough(low.tokens), _rough(high.tokens))}, if the model writes every candidate, "
            f"and a move takes {prompt} tokens in, {reply} out and {duration(plan.reply_seconds)}",
        ),
        ("Cost", dollars),
    ]


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _rough(count: int) -> str:
    """Round to two significant digits."""
    return f"{round(count, 2 - len(str(count))):,}"
