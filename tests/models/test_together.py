"""The base and several adapters on one shard: each gets its own replies, and each picture is read once."""

import time

import pytest
import torch

from tests.loaded import attach_random_adapter, load, recipe
from tests.models.test_after_image import rows_through, saved
from vsx_ray.evaluation.protocols import Request, answer
from vsx_ray.evaluation.shards import Answerer, Shard
from vsx_ray.models import together
from vsx_ray.models.interface import Prompt
from vsx_ray.storage import Location


@pytest.fixture(scope="module")
def shard(questions):
    """Replies and likelihoods, and a blind pass's one picture for all."""
    prompts = [Prompt(one.id, one.parts()) for one in questions]
    prompts += [Prompt(f"blind {n}", (questions[0].picture, f"Are there {n}?")) for n in range(4)]
    return Shard.of(
        [Request(one.id, one, max_new_tokens=3) for one in prompts]
        + [Request(one.id, one, candidates=("One.", "A dog."), whole_answers=True) for one in prompts]
    )


def adapters_for(model, folder, ranks):
    adapters = []
    for seed, rank in enumerate(ranks):
        attach_random_adapter(model, recipe(lora_tokens="after_image", lora_rank=rank, seed=seed), scale=0.2)
        adapters.append(saved(model, folder / f"adapter-{seed}"))
        model.detach()
    return adapters


def run(shard, model, adapters, folder):
    """The errors, and the stored records."""
    answerers = [Answerer(one, Location.of(folder / str(number))) for number, one in enumerate(adapters)]
    errors = shard.run_each(model, answerers, together=True)
    return errors, [shard.stored(one.replies) for one in answerers]


@pytest.mark.parametrize("fast_path", [True, False])
def test_each_gets_the_replies_of_its_own_adapter(fast_path, shard, tiny_model, tmp_path):
    model = load(tiny_model("qwen2-vl"), fast_path=fast_path)
    model.pass_tokens, adapters = 200, [None, *adapters_for(model, tmp_path, [4, 2])]
    # One that starts elsewhere, as when training continued another program's.
    model.use_adapter(adapters[-1])
    adapters.insert(1, saved(model, tmp_path / "other", alora_invocation_tokens=[1]))
    errors, records = run(shard, model, adapters, tmp_path)
    assert not any(errors)

    model.path, scores = model.plain, []
    for adapter, record in zip(adapters, records, strict=True):
        model.use_adapter(adapter)
        for found, expected in zip(record["replies"], answer(model, shard.requests), strict=True):
            assert found[1] == expected.text and found[2] == pytest.approx(expected.scores, abs=1e-4)
        scores.append(round(expected.scores[0], 3))
    assert len(set(scores)) == len(adapters)


def test_pictures_are_read_once_and_company_changes_no_bit(shard, tiny_model, tmp_path, monkeypatch):
    model = load(tiny_model("qwen2-vl"), dtype="bfloat16")
    adapters = [None, *adapters_for(model, tmp_path, [4, 4, 8])]

    def counted(adapters, name):
        with rows_through(model.model.get_decoder().layers[0].mlp) as calls:
            _, records = run(shard, model, adapters, tmp_path / name)
        return sum(rows for rows, _ in calls), records

    model.chat.stop_tokens = [-1]  # all replies are then equally long
    started = time.perf_counter()
    tokens, records = counted(adapters, "all")
    assert 0 < sum(record["seconds"] for record in records) < time.perf_counter() - started

    monkeypatch.setattr(together, "_ParkedAdapter", None)  # they stay loaded
    for number, (adapter, record) in enumerate(zip(adapters, records, strict=True)):
        alone, (own,) = counted([adapter], f"alone-{number}")
        assert own["replies"] == record["replies"]
    # Once for the replies and once for the likelihoods: the opening of a turn, and each picture without its end.
    pictures = {request.prompt.pictures[0] for request in shard.requests}
    opening = (
        model.chat.opening(shard.requests[0].prompt).tokens.tolist().index(model.model.config.image_token_id)
    )
    shared = 2 * (opening + sum(len(model.features.tokens_of(one).ids) for one in pictures))
    assert tokens == shared + len(adapters) * (alone - shared)
    assert counted(adapters, "all")[0] == 0


def test_a_broken_adapter_fails_alone(shard, tiny_model, tmp_path):
    model = load(tiny_model("llava"))
    (sound,) = adapters_for(model, tmp_path, [4])
    model.use_adapter(sound)
    for name, weight in model.adapter.named_parameters():
        if "lora" in name:
            torch.nn.init.constant_(weight, 1e30)
    overflowing = saved(model, tmp_path / "overflowing")
    errors, records = run(shard, model, [overflowing, Location.of(tmp_path / "gone"), sound, None], tmp_path)
    assert (
        "not numbers" in str(errors[0]) and "not an adapter" in str(errors[1]) and errors[2:] == [None, None]
    )
    assert [record is not None for record in records] == [False, False, True, True]
    assert records[2]["replies"] == run(shard, model, [sound], tmp_path / "alone")[1][0]["replies"]
