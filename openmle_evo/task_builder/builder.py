"""Have a model look at a raw download and write a script that makes a task of it, until the task is sound."""

import asyncio
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from openmle_evo.llm.caps import CapReached, Spend
from openmle_evo.llm.chat import Chat
from openmle_evo.llm.conversation import Conversation
from openmle_evo.llm.failure import ToolsRefused
from openmle_evo.prompts.render import Message, fenced
from openmle_evo.prompts.replies import parse_script
from openmle_evo.records.call import Call, ToolResult
from openmle_evo.settings.search import Settings
from openmle_evo.workers.resources import divide, this_machine
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.evaluation import built_task
from openmle_gym.metrics.builtin import ARRAY_METRICS, METRICS
from openmle_gym.sandbox import cores
from openmle_gym.sandbox.base import Limits
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger
from openmle_gym.tool.download import Download
from openmle_gym.tool.turn import Turn, TurnOutput

ATTEMPTS = 4
TURNS, TURN_SECONDS, SCRIPT_SECONDS = 12, 120.0, 1800.0
"""The defaults. Each attempt has `TURNS` calls of the tool."""
SCRIPT = "build.py"
LONGEST_FAULT = 4000


def build(folder: Path, out: Path, settings: Settings) -> None:
    """Write the task to `out`, which must be new or empty, and stays so unless the task passes its check."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already holds something; name a new folder")
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    models = settings.language_models
    if len(models) != 1 or models[0].weights or settings.private or not settings.turns:
        raise InputError("task build needs one --model on a server, which sees the data through a tool.")
    spend = Spend(settings.max_tokens, settings.max_dollars)
    memory = divide(settings.model_copy(update={"workers": 1, "gpus_per_run": 0}), [this_machine()]).memory
    limits = Limits(seconds=settings.timeout or SCRIPT_SECONDS, memory=memory, disk=settings.disk)
    confinement = prepare(settings.confinement((), (folder,)), trusted=False)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with (
        closing(open_sandbox(confinement, cores.allotted())) as sandbox,
        atomic.replacing(out.resolve()) as draft,
    ):
        try:
            asyncio.run(_Builder(Download(sandbox, folder), settings, spend, limits).write(draft))
        except CapReached as cap:
            raise InfrastructureError(f"No task was written, since {cap}.") from None
        except ToolsRefused:
            raise InputError(
                f"task build needs tool calls, which {models[0].name}'s server refuses."
            ) from None
        finally:
            if spend.tokens:
                logger.info(
                    f"Used {spend.tokens:,} tokens" + f" and ${spend.dollars:.2f}" * bool(spend.dollars) + "."
                )


class _Builder:
    """The attempts at one task. It is also their conversation's `Tool`."""

    def __init__(self, download: Download, settings: Settings, spend: Spend, limits: Limits) -> None:
        self._download, self._settings, self._spend, self._limits = download, settings, spend, limits
        self._turns = settings.turns if "turns" in settings.model_fields_set else TURNS
        self._turn_limits = limits.model_copy(update={"seconds": min(TURN_SECONDS, limits.seconds)})

    async def write(self, draft: Path) -> None:
        log = _Log()
        chat = Chat(self._settings.language_models[0], log, self._spend)
        try:
            await chat.check()
            conversation = Conversation(chat, log, self, [self._opening()], move=1)
            for attempt in range(1, ATTEMPTS + 1):
                fault = await self._try(await conversation.answer(self._turns), draft)
                if not fault:
                    return
                logger.info(f"Attempt {attempt} of {ATTEMPTS} failed: {fault.splitlines()[-1][:300]}")
                conversation.tell(
                    f"That gave no sound task:\n{fenced(fault[-LONGEST_FAULT:])}\n"
                    f"Reply with the whole script, corrected. {self.remaining(self._turns)}"
                )
            raise InfrastructureError(f"No task was written, since {ATTEMPTS} attempts failed.")
        finally:
            self._download.interrupt()  # After Ctrl-C, the thread that waits for the sandbox must end.
            await chat.close()

    async def run(self, code: str, files: bytes) -> TurnOutput:
        logger.info("The model is looking at the download.")
        return await asyncio.to_thread(self._download.turn, Turn(code, files), self._turn_limits)

    def has_time(self, spent: float, reply: float) -> bool:
        return True

    def remaining(self, turns: int) -> str:
        return (
            f"[Calls left: {turns}]"
            if turns
            else "[No calls are left. Give the script now, and call no tool.]"
        )

    async def _try(self, call: Call, draft: Path) -> str:
        """Run the reply's script into `draft`, and return what is wrong with it or with its task."""
        script = parse_script(call.reply, truncated=call.truncated)
        if not script.code:
            return script.plan or "The reply holds no script."
        logger.info(f"Running the model's script. It says: {''.join(filter(str.isprintable, script.plan))}")
        shutil.rmtree(draft, ignore_errors=True)
        fault = await asyncio.to_thread(self._download.build, script.code, self._limits, draft)
        if fault := fault or "\n".join(built_task.faults(draft)):
            return fault.replace(str(draft), "task")
        (draft / SCRIPT).write_text(script.code, "utf-8")
        return ""

    def _opening(self) -> list[Message]:
        source = Path(__file__).with_name("prompt.j2").read_text(encoding="utf-8")
        system = (
            Environment(undefined=StrictUndefined, trim_blocks=True)
            .from_string(source)
            .render(
                turns=self._turns,
                turn_seconds=self._turn_limits.seconds,
                script_seconds=self._limits.seconds,
                environment=self._download.environment,
                metrics=METRICS | ARRAY_METRICS,
                goal=self._settings.goal.strip(),
            )
        )
        listing = f"input/ holds:\n{fenced(self._download.listing())}"
        return [Message(role="system", content=system), Message(role="user", content=listing)]


@dataclass
class _Log:
    """A `TurnLog` that keeps only the tool's files, since a build is not resumed."""

    files: bytes = b""

    def add_call(self, call: Call) -> None:
        pass

    def calls(self, move: int) -> list[Call]:
        return []

    def add_tool_result(self, move: int, result: ToolResult, files: bytes | None) -> None:
        self.files = self.files if files is None else files

    def tool_results(self, move: int) -> list[ToolResult]:
        return []

    def tool_files(self, move: int) -> bytes:
        return self.files
