"""The editors, which propose edits: a model that reads the failures and the history, or random draws."""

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
from openmle_evo.search.scheduling.backoff import FIRST_PAUSE, Backoff
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from openmle_gym.system.config import explain

DRAWS = 50


@dataclass(frozen=True)
class Proposal:
    """An editor's answer. With no edits, `fault` says why."""

    edits: tuple[HarnessEdit, ...] = ()
    fault: str = ""
    tokens: int = 0


Editor = Callable[[EditRequest], Proposal]


def at_random(request: EditRequest) -> Proposal:
    """Draw edits to settings until they pass the screen."""
    record, random = request.record, _random(request)
    editable = harness.editable_settings(record.harness, record.plan.settings)
    wanted = [name for name, setting in editable.items() if setting.component == request.component]
    for _ in range(DRAWS):
        names = random.sample(list(editable), min(len(editable), random.randint(1, request.budget)))
        if wanted and not {*wanted} & {*names}:
            names[0] = random.choice(wanted)
        edits = tuple(
            SettingEdit(name=name, value=random.choice(editable[name].values), hypothesis="Drawn at random.")
            for name in names
        )
        with suppress(InputError):
            request.screen(edits)
            return Proposal(edits)
    return Proposal(fault="every edit that was drawn had been tried")


@dataclass(frozen=True)
class ByModel:
    """An editor that asks a language model."""

    model: ModelSettings
    started: float = field(default_factory=time.monotonic)

    def __call__(self, request: EditRequest) -> Proposal:
        plan = request.record.plan
        spend = Spend(**plan.settings.caps(plan.shares))
        try:
            call = asyncio.run(self._ask(request, spend))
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

    async def _ask(self, request: EditRequest, spend: Spend) -> Call:
        chat = Chat(self.model, _Unlogged(), spend)
        try:
            await chat.check()
            messages = [Message(role="user", content=prompt(request))]
            backoff = Backoff()
            while True:
                try:
                    return await chat.ask(messages, request.round, _random(request).getrandbits(31))
                except (Overflow, PermanentError):
                    raise
                except InfrastructureError as error:
                    backoff.failed(str(error), time.monotonic() - self.started, timed=False)
                    if backoff.given_up:
                        raise
                    await asyncio.sleep(FIRST_PAUSE)  # `chat.ask` has backed off already.
        finally:
            await chat.close()


def prompt(request: EditRequest) -> str:
    record, settings = request.record, request.record.plan.settings
    environment = Environment(undefined=StrictUndefined, trim_blocks=True)
    environment.filters["fenced"] = fenced
    return environment.from_string(Path(__file__).with_name("edit.j2").read_text(encoding="utf-8")).render(
        request=request,
        record=record,
        standing=record.standings(request.round)[-1],
        values=harness.in_force(record.harness, settings),
        editable=harness.editable_settings(record.harness, settings),
        prompts=harness.prompts(record.harness, settings),
        facts=wording.FACTS,
    )


def parse(reply: str) -> tuple[HarnessEdit, ...]:
    """Read edits from the last JSON list of objects in the reply. Raises `ValueError` if there are none."""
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
        # Through JSON again, which refuses half a surrogate pair: the record could not hold one.
        return TypeAdapter(tuple[HarnessEdit, ...]).validate_json(json.dumps(found))
    except ValidationError as error:
        raise ValueError(explain(error).rstrip(".")) from None


def _random(request: EditRequest) -> Random:
    return Random(f"{request.record.plan.settings.seed} {request.round} {request.slot}")


class _Unlogged:
    """A call log that keeps nothing. The tuning's record keeps the edits and their tokens instead."""

    def add_call(self, call: Call) -> None:
        pass

    def calls(self, move: int) -> list[Call]:
        return []
