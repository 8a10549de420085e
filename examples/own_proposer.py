"""A proposer of your own: nearest neighbours, for a regression on numbers.

python examples/own_proposer.py RUN
openmle search diabetes --proposer examples/own_proposer.py:Neighbours --model recipes --evals 30
"""

import random
import sys
from collections.abc import Sequence

import openmle

PROGRAM = """\
import pandas as pd
from sklearn.neighbors import KNeighborsRegressor

train, test = pd.read_csv("input/train.csv"), pd.read_csv("input/test.csv")
columns = {columns!r}
centre, spread = train[columns].mean(), train[columns].std()
X, X_test = (((table[columns] - centre) / spread).fillna(0) for table in (train, test))
test[{target!r}] = KNeighborsRegressor({count}).fit(X, train[{target!r}]).predict(X_test)
test[[{id!r}, {target!r}]].to_csv("submission.csv", index=False)
"""


class Neighbours:
    name = "neighbours"
    concurrency = 1

    def accepts(self, operator: str, parents: Sequence[openmle.Node]) -> bool:
        return operator in ("draft", "improve") and all(parent.proposer == self.name for parent in parents)

    async def propose(self, context: openmle.Context) -> openmle.Program:
        task, rng = context.brief.task, random.Random(context.seed)
        count = rng.randint(1, 30)
        if context.parents and (decisions := context.parents[0].node.decisions):
            count = max(1, int(str(decisions["count"])) + rng.choice([-5, -2, 2, 5]))
        columns = [column.name for column in task.columns if column.type == "number"]
        code = PROGRAM.format(columns=columns, target=task.targets[0], id=task.id, count=count)
        plan = f"Average {count} neighbours."
        return openmle.Program(code=code, plan=plan, decisions={"count": count}, family="neighbours")


if __name__ == "__main__":
    print(
        openmle.search("diabetes", proposers=[Neighbours], evals=4, folds=1, sandbox="local", out=sys.argv[1])
    )
