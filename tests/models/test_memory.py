"""Passes that are cut to fit, and memory that runs out all the same."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from transformers import PreTrainedModel

from tests.loaded import load, source, without_bf16
from vsx_ray.errors import VsxError
from vsx_ray.models import decoding, local, memory
from vsx_ray.models.families.base import Family
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.local import LocalModel

GIB = 2**30


@pytest.fixture(autouse=True)
def quick_collections():
    """Each failure collects garbage, and would scan all that torch and transformers have imported."""
    gc.freeze()
    yield
    gc.unfreeze()


def prompts_of(questions):
    return [Prompt(one.id, (one.picture, one.question)) for one in questions]


def results(model, questions):
    asked = [Continuations(prompt, ("A dog.", "Two chairs.")) for prompt in prompts_of(questions)]
    return model.generate(prompts_of(questions), 6), torch.tensor(model.likelihoods(asked))


def watch_layers(model, hook):
    """Calls `hook` with the number of tokens in the middle of each pass, when a cache is half written."""
    last = model.model.get_decoder().layers[-1].mlp
    last.register_forward_pre_hook(lambda _, inputs: hook(inputs[0].shape[:-1].numel()))


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("when", ["long passes", "one decoding step"])
def test_running_out_of_memory_leaves_the_results_unchanged(when, fast_path, tiny_model, questions):
    model, failures = load(tiny_model("llava"), fast_path=fast_path), []
    replies, likelihoods = results(model, questions)

    def run_out(tokens):
        if tokens > 100 if when == "long passes" else tokens <= len(questions) and not failures:
            failures.append(tokens)
            raise torch.OutOfMemoryError("CUDA out of memory")

    watch_layers(model, run_out)
    found = results(model, questions)
    assert failures and found[0] == replies
    torch.testing.assert_close(found[1], likelihoods)


def test_it_fails_only_for_a_question_that_does_not_fit_alone(tiny_model, questions):
    model = load(tiny_model("llava"))
    watch_layers(model, lambda tokens: torch.empty(2**50) and None if tokens > 100 else None)
    long = Prompt("long-one", (questions[0].picture, "dog " * 100))
    with pytest.raises(VsxError, match="Out of memory: long-one does not fit even alone"):
        model.generate([*prompts_of(questions), long], 2)


def test_an_image_is_encoded_again_after_running_out_once(tiny_model, questions, monkeypatch):
    expected, model = results(load(tiny_model("llava")), questions), load(tiny_model("llava"))
    encode, errors = Family.encode, [RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")]

    def fail_once(self, inputs):
        if errors:
            raise errors.pop()
        return encode(self, inputs)

    monkeypatch.setattr(Family, "encode", fail_once)
    assert results(model, questions)[1].equal(expected[1]) and not errors


def test_weights_that_do_not_fit_get_a_remedy(tiny_model, monkeypatch):
    monkeypatch.setattr(PreTrainedModel, "from_pretrained", lambda *_, **__: torch.empty(2**50))
    with pytest.raises(VsxError, match=r"do not fit on .* Use model.quantization: nf4"):
        load(tiny_model("llava"))


def test_a_failed_attempt_is_freed_before_the_next_and_other_errors_pass():
    held = []

    def work(items):
        assert not any(tensor() is not None for tensor in held)
        tensor = torch.zeros(1)
        held.append(weakref.ref(tensor))
        if len(items) > 2:
            raise MemoryError
        return list(items)

    assert memory.halving(work, range(7), str) == list(range(7))
    with pytest.raises(RuntimeError, match="size of tensor"):
        memory.halving(lambda items: torch.zeros(2) + torch.zeros(3), range(7), str)


def test_decoding_groups_shrink_to_the_memory_and_give_the_same_replies(tiny_model, questions, monkeypatch):
    model, rooms, start = load(tiny_model("llava")), [], decoding.Decoding.__init__
    monkeypatch.setattr(
        decoding.Decoding,
        "__init__",
        lambda self, decoder, room: rooms.append(room) or start(self, decoder, room),
    )
    model.pass_tokens = 128
    expected = model.generate(prompts_of(questions), 40)
    (whole,) = rooms
    # Half of the bytes that keys and values took: 2 layers, 2 heads of 16, in fp32.
    spare = whole * 2 * 2 * 2 * 16 * 4 / 2
    rooms.clear()
    one = model.path.size([[model.chat.opening(prompts_of(questions)[-1])]])
    model.memory = model.footprint.decoding([one], 1, 40) + spare
    assert model.generate(prompts_of(questions), 40) == expected
    assert 1 < len(rooms) < len(questions) and max(rooms) < 0.6 * whole


def test_a_picture_after_different_texts_counts_once_for_each(tiny_model, questions):
    model = load(tiny_model("qwen2-vl"))
    openings = [model.chat.opening(Prompt("q", (f"{index}?", questions[0].picture))) for index in range(20)]
    tokens = len(model.path.pack(openings).trie)
    assert 20 * 16 < tokens <= model.path.size([[one] for one in openings]).tokens < 1.3 * tokens


@pytest.mark.parametrize(("others", "planned"), [(0.4, 24), (1.7, 24), (5, 20)])
def test_a_gpu_s_plan_ignores_small_changes_in_free_memory(others, planned, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: ((24 - 6 - others) * GIB, 24 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 6 * GIB)
    assert memory.usable_memory(torch.device("cuda")) == pytest.approx(0.95 * planned * GIB)


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text(f"{GIB}\n")
    monkeypatch.setattr(
        memory, "_CONTAINER_LIMITS", [tmp_path / name for name in ("unlimited", "limited", "none")]
    )
    assert memory.usable_memory(torch.device("cpu")) == 0.8 * GIB


@pytest.mark.parametrize("dtype", ["bfloat16", "auto"])
@pytest.mark.parametrize("short_of", ["size", "free memory"])
def test_a_cpu_unpacks_weights_only_with_room_and_to_the_same_bits(
    short_of, dtype, tiny_model, questions, monkeypatch
):
    without_bf16(monkeypatch)
    arguments = source(tiny_model("llava"), quantization="nf4", dtype=dtype), None, torch.device("cpu")
    roomy = LocalModel.for_inference(*arguments)
    if short_of == "size":
        monkeypatch.setattr(local, "usable_memory", lambda device: 1.2 * roomy.footprint.idle())
    else:
        monkeypatch.setattr(
            memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * GIB, available=0)
        )
    tight = LocalModel.for_inference(*arguments)
    assert {weight.dtype for weight in roomy.model.parameters()} == {roomy.dtype}
    assert torch.uint8 in {weight.dtype for weight in tight.model.parameters()}
    assert results(roomy, questions)[1].equal(results(tight, questions)[1])
