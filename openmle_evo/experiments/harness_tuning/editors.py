"""Who proposes edits: a model that reads the failures and the history, or else chance."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from jinja2 import Environment, StrictUndefined
from pydantic import TypeAdapter, ValidationError

from openmle_evo.experiments.harness_tuning import harness, wording
from openmle_evo.experiments.harness_tuning.harness import HarnessEdit, SettingEdit
from openmle_evo.experiments.harness_tuning.screen import EditRequest
from openmle_evo.llm.caps import CapReached, Spend
from openmle_evo.llm.chat import Chat
from openmle_evo.llm.failure import Overflow
from openmle_evo.prompts.render import Message, fenced
from openmle_evo.records.call import Call
from openmle_evo.search.backoff import Backoff
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from openmle_gym.system.config import explain

DRAWS = 50


@dataclass(frozen=True)
class Proposal:
    """With no edits, `fault` says why."""

    edits: tuple[HarnessEdit, ...] = ()
    fault: str = ""
    tokens: int = 0


Editor = Callable[[EditRequest], Proposal]


def at_random(opening: EditRequest) -> Proposal:
    ledger, random = opening.ledger, _random(opening)
    knobs = harness.knobs(ledger.harness, ledger.plan.settings)
    wanted = [name for name, knob in knobs.items() if knob.component == opening.component]
    for _ in range(DRAWS):
        names = random.sample(list(knobs), min(len(knobs), random.randint(1, opening.budget)))
        if wanted and not {*wanted} & {*names}:
            names[0] = random.choice(wanted)
        edits = tuple(
            SettingEdit(name=name, value=random.choice(knobs[name].values), hypothesis="Drawn at random.")
            for name in names
        )
        with suppress(InputError):
            opening.screen(edits)
            return Proposal(edits)
    return Proposal(fault="every edit that was drawn had been tried")


@dataclass(frozen=True)
class ByModel:
    model: ModelSettings
    started: float = field(default_factory=time.monotonic)

    def __call__(self, opening: EditRequest) -> Proposal:
        plan = opening.ledger.plan
        spend = Spend(**plan.settings.caps(plan.shares))
        try:
            call = asyncio.run(self._ask(opening, spend))
        except Overflow as overflow:
            return Proposal(fault=f"the request for it was too long for {self.model.name}: {overflow}")
        except CapReached:
            fault = "its share of the cap leaves no room to ask for edits"
            return Proposal(fault=fault, tokens=spend.tokens)
        try:
            if call.truncated:
                raise ValueError("it was cut off")
            return Proposal(parse(call.reply), tokens=spend.tokens)
        except ValueError as fault:
            return Proposal(fault=f"the reply held no usable edits: {fault}", tokens=spend.tokens)

    async def _ask(self, opening: EditRequest, spend: Spend) -> Call:
        chat = Chat(self.model, _Unlogged(), spend)
        try:
            await chat.check()
            messages = [Message(role="user", content=prompt(opening))]
            backoff = Backoff()
            while True:
                try:
                    return await chat.ask(messages, opening.round, _random(opening).getrandbits(31))
                except (Overflow, PermanentError):
                    raise
                except InfrastructureError as error:
                    backoff.failed(str(error), time.monotonic() - self.started, timed=False)
                    if backoff.given_up:
                        raise
                    await asyncio.sleep(backoff.pause(0))
        finally:
            await chat.close()


def prompt(opening: EditRequest) -> str:
    ledger, settings = opening.ledger, opening.ledger.plan.settings
    environment = Environment(undefined=StrictUndefined, trim_blocks=True)
    environment.filters["fenced"] = fenced
    return environment.from_string(Path(__file__).with_name("edit.j2").read_text(encoding="utf-8")).render(
        opening=opening,
        ledger=ledger,
        standing=ledger.standings(opening.round)[-1],
        values=harness.in_force(ledger.harness, settings),
        knobs=harness.knobs(ledger.harness, settings),
        prompts=harness.prompts(ledger.harness, settings),
        facts=wording.FACTS,
    )


def parse(reply: str) -> tuple[HarnessEdit, ...]:
    """The last JSON list of objects in the reply."""
    found, at = None, 0
    while (at := reply.find("[", at)) >= 0:
        try:
            value, at = json.JSONDecoder().raw_decode(reply, at)
        except (ValueError, RecursionError):
            at += 1
            continue
        found = value if value and isinstance(value[0], dict) else found
    if found is None:
        raise ValueError("it has no JSON list of them")
    try:
        # Through JSON again, which refuses half a surrogate pair: the ledger could not hold one.
        return TypeAdapter(tuple[HarnessEdit, ...]).validate_json(json.dumps(found))
    except ValidationError as error:
        raise ValueError(explain(error).rstrip(".")) from None


def _random(opening: EditRequest) -> Random:
    return Random(f"{opening.ledger.plan.settings.seed} {opening.round} {opening.slot}")


class _Unlogged:
    """The ledger keeps the edits and their tokens instead."""

    def add_call(self, call: Call) -> None:
        pass

    def calls(self, move: int) -> list[Call]:
        return []
