"""The proposer of the user's own scripts, from --start-from and `openmle add`."""

from collections.abc import Sequence

from openmle_evo.records.context import Context, Traits
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.settings.search import Script


class UserScripts:
    """A `Starter` that offers each script once, and takes no other move."""

    name = "user"
    concurrency = 1
    traits = Traits(max_share=0)

    def __init__(self, scripts: Sequence[Script]) -> None:
        self._scripts = list(scripts)
        self.first_programs = [script.code for script in scripts]

    def add(self, script: Script) -> None:
        self._scripts.append(script)
        self.first_programs.append(script.code)

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        return False

    async def propose(self, context: Context) -> Program:
        script = self._scripts[context.drafts]
        return Program(code=script.code, plan=f"The user's own solution, {script.name}.")
