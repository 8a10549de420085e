import asyncio
from types import SimpleNamespace

import pytest

from openmle_evo.llm.profile import for_model
from openmle_evo.prompts.render import Templates
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InputError
from tests.command import until
from tests.evo.llm.examples import Model, context
from tests.rl.tiny import make_model, needs_extra

pytestmark = [needs_extra, pytest.mark.slow]


def ask(folder, seeds, content="Hi", **settings):
    async def work(proposer):
        await proposer.check()
        messages = [[{"role": "user", "content": content * (1 + seed)}] for seed in seeds]
        return await asyncio.gather(
            *(proposer.chat.ask(one, 1, seed) for one, seed in zip(messages, seeds, strict=True))
        )

    return Model(None, name=f"local:{folder}", **{"output_limit": 8} | settings).run(work)


def test_concurrent_requests_share_a_batch_and_the_weights_and_keep_their_own_seeds(base, monkeypatch):
    from openmle_evo.llm.local import engine, weights

    (alone,) = ask(base, [2])
    model, batches = engine.engine(str(base)).model, []
    model.register_forward_hook(lambda _, __, output: batches.append(len(output.logits)))
    monkeypatch.setattr(weights, "model", None)
    gathering = SimpleNamespace(sleep=lambda _: until(lambda: len(engine.engine(str(base))._waiting) == 4))
    monkeypatch.setattr(engine, "time", gathering)
    calls = ask(base, range(4))
    assert set(batches) == {4} and len({call.reply for call in calls}) == 4
    assert calls[2].reply == alone.reply
    assert (alone.completion_tokens, alone.truncated) == (8, True)


def test_a_late_request_joins_one_that_is_running_and_changes_nothing_in_it(base):
    from openmle_evo.llm.local.engine import Request, engine

    alone, first, late = (Request([1, 2], limit=6, temperature=1, top_p=0.9, seed=seed) for seed in (0, 0, 1))
    loaded, batches = engine(str(base)), []
    loaded.submit(alone)
    alone.finish.result(60)

    def arrive(_, __, output):
        batches.append(len(output.logits))
        if len(batches) == 2:
            loaded.submit(late)

    with loaded.model.register_forward_hook(arrive):
        loaded.submit(first)
        late.finish.result(60)
    assert batches[:4] == [1, 1, 2, 2] and first.tokens == alone.tokens


def test_a_cancelled_request_stops_generating(base):
    from openmle_evo.llm.local.engine import Request, engine

    request = Request([1, 2], limit=400, temperature=0, top_p=1, seed=0)
    loaded = engine(str(base))
    hook = loaded.model.register_forward_hook(lambda *_: setattr(request, "abandoned", True))
    loaded.submit(request)
    request.finish.result(60)
    hook.remove()
    assert len(request.tokens) == 1


def test_an_adapter_is_loaded_over_its_base(base, tmp_path):
    import peft
    import torch

    from openmle_evo.llm.local import weights

    lora = peft.LoraConfig(target_modules="all-linear", lora_alpha=64, init_lora_weights=False)
    peft.get_peft_model(weights.model(str(base), torch.float32), lora).save_pretrained(tmp_path)
    assert ask(tmp_path, [0], temperature=0)[0].reply != ask(base, [0], temperature=0)[0].reply


def test_a_prompt_beyond_the_context_and_a_missing_folder_are_refused(base, tmp_path):
    with pytest.raises(InputError, match="too small"):
        Model(None, name=f"local:{base}").propose(context())
    with pytest.raises(InputError, match="no model folder"):
        Model(None, name=f"local:{tmp_path}/absent").check()


def test_a_model_gets_the_prompts_that_it_was_trained_on_or_that_fit_it(base, taught, tmp_path):
    def templates(name, **settings):
        return for_model(ModelSettings(name=str(name), **settings)).templates

    compact, roomy = Templates.compact(), make_model(tmp_path, context=32_768)
    assert (
        templates(f"local:{base}") == templates(taught) == templates("served", prompts=str(taught)) == compact
    )
    assert (
        templates(f"local:{roomy}") == templates("served") == templates(taught, prompts="full") == Templates()
    )
