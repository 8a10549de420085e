"""A model small enough to train in seconds, and runs for it to learn from."""

import os
from importlib.util import find_spec

import pytest

from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.call import Call
from openmle_evo.records.context import Brief
from openmle_evo.records.move import MoveRecord
from openmle_evo.records.node import Node
from openmle_evo.search import static_checks
from openmle_evo.settings.search import Settings
from openmle_gym.loading.load import load
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.source import Source
from tests.command import predicting, table
from tests.scripted import program

needs_extra = pytest.mark.skipif(
    not find_spec("trl") and os.environ.get("CI") != "true", reason="needs the rl extra: pip install '.[rl]'"
)
QUICK = ["--sandbox", "local", "--workers", "1", "--folds", "1", "--timeout", "5m"]
GOOD, POOR = "2 * test.a + test.b", "test.a / 2"
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}:{{ message.content }}</s>{% endfor %}"
    "{{ '<s>assistant:' if add_generation_prompt }}"
)


def reply(expression):
    return program(predicting(expression)).strip()


def make_model(folder, context=1024):
    """Its tokens are bytes and a few long phrases, so that a program is three tokens."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>", chat_template=TEMPLATE
    )
    prompts = [
        "Write Python that reads input/train.csv and input/test.csv and writes submission.csv (id, y).",
        'Target: "y". Task: regression, predict a number, rmse. Rows: ',
        " Reply with a plan and ",
    ]
    tokenizer.add_tokens([*reply("@").split("@"), predicting("@").split("@")[0], GOOD, POOR, *prompts])
    ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=context, initializer_range=0.2, **shape, **ids
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_task(folder, rows=100):
    folder.mkdir()
    table(folder, rows)
    (folder / "task.toml").write_text('target = "y"\nid = "id"\nmetric = "rmse"\n')
    return folder


class Record:
    """Writes a run whose nodes a test dictates. Lower scores are better."""

    def __init__(self, folder, task, private=False, **options):
        source = Source(task=str(task), **options)
        dataset = load(source)
        Journal.create(folder, source, Settings(private=private), dataset.task, dataset.fingerprint)
        self.folder, self._journal, self._population = folder, Journal.drive(folder), Population(dataset.task)
        environment, limits = (
            Environment(python="3", libraries={}, cores=1),
            Limits(seconds=9, memory=1 << 30),
        )
        self._brief = self._journal.add_brief(
            Brief(
                task=dataset.task,
                preview="",
                environment=environment,
                limits=limits,
                folds=1,
                private=private,
            )
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._journal.__exit__(*error)

    def add(self, operator, expression, score, *parents, proposer="teacher", **call):
        journal, code = self._journal, predicting(expression)
        move = {"id": journal.last_move() + 1, "operator": operator, "parents": parents}
        journal.add_move(MoveRecord(**move, proposer=proposer, brief=self._brief))
        if call:
            journal.add_call(Call(move=move["id"], model="teacher", **call))
        node = Node(
            **move,
            proposer=proposer,
            status="error" if score is None else "ok",
            score=score,
            gain=None if score is None else self._population.gain(score, parents),
            digest=static_checks.inspect(code).digest,
            shareable=journal.settings.private,
        )
        self._population.add(node)
        journal.add_node(node, code, "", b"", ())
        return node.id


def make_runs(folder, count=4):
    """A batch in which each task has a good draft and a poor one."""
    for number in range(count):
        with Record(folder / "runs" / str(number), make_task(folder / f"task{number}", 100 + number)) as run:
            for expression, score in ((GOOD, 0.1), (POOR, 1.8)):
                run.add("draft", expression, score, reply=reply(expression))
    return folder / "runs"
