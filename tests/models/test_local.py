import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.loaded import (
    SMOLVLM,
    attach_random_adapter,
    load,
    loss_and_gradient,
    recipe,
    relative_gap,
    source,
    whole_pass,
)
from vsx_ray.errors import VsxError
from vsx_ray.models import attention, local, precision
from vsx_ray.models.families.qwen2_vl import Qwen2VL
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.models.source import feature_file
from vsx_ray.storage import Location


def asked(questions):
    return [
        Continuations(Prompt(one.id, (one.picture, one.question)), (one.answer, *one.negatives))
        for one in questions
    ]


def test_real_smolvlm_on_both_paths(questions):
    model, plan = load(SMOLVLM, processor={"do_image_splitting": False}), recipe(k=1)
    assert model.plain_reason is None
    pair = [questions[0], questions[2]]  # two questions, on images of two sizes
    batch = whole_pass(model, pair, k=1)
    first = next(one for one in batch.conversations if one.prompt.id == pair[0].id)
    scored = model.family.processor.decode(first.tokens[-first.scored :])
    assert scored == f" {pair[0].answer}<end_of_utterance>"
    prompt = Prompt("q", (pair[0].picture, "Which is warmer?\nA. ice\nB. fire\nAnswer with the letter."))
    attach_random_adapter(model, plan, scale=0.01)

    fast_loss, fast_gradient = loss_and_gradient(model, plan, batch)
    swapped = whole_pass(
        model, [replace(one, picture=other.picture) for one, other in (pair, pair[::-1])], k=1
    )
    assert relative_gap(loss_and_gradient(model, plan, swapped)[0], fast_loss) > 1e-3
    fast_reply = model.generate([prompt], 6)
    model.path = model.plain
    plain_loss, plain_gradient = loss_and_gradient(model, plan, batch)

    print(
        f"loss {relative_gap(fast_loss, plain_loss):.1e}, gradient {relative_gap(fast_gradient, plain_gradient):.1e}"
    )
    assert relative_gap(fast_loss, plain_loss) < 1e-4
    assert relative_gap(fast_gradient, plain_gradient) < 1e-4
    assert fast_reply == model.generate([prompt], 6) and fast_reply[0].text


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_probe_catches_flat_positions(tiny_model, monkeypatch, dtype):
    monkeypatch.setattr(Qwen2VL, "positions", lambda self, tokens, grids: np.arange(len(tokens)))
    assert "log-probs differ" in load(tiny_model("qwen2-vl"), dtype=dtype).plain_reason


def test_nf4_gradients_survive_an_evaluation_pass(tiny_model, questions):
    def gradient(evaluate_first):
        model, plan = load(tiny_model("smolvlm"), quantization="nf4", dtype="bfloat16"), recipe()
        if evaluate_first:
            model.likelihoods(asked(questions))
        attach_random_adapter(model, plan)
        found = loss_and_gradient(model, plan, whole_pass(model, questions))[1]
        assert all(weight.grad.any() for weight in model.adapter.parameters() if weight.requires_grad)
        return found

    first, second = gradient(True), gradient(False)
    # A GPU's backward pass adds in no fixed order.
    assert relative_gap(first, second) <= (0.05 if first.is_cuda else 0)


def test_only_the_language_model_is_quantised_and_dequantising_changes_nothing(tiny_model, questions):
    packed = load(tiny_model("llava"), quantization="nf4")
    quantised = [
        name for name, module in packed.model.named_modules() if type(module).__name__ == "Linear4bit"
    ]
    assert len(quantised) == 14 and all("language_model.layers" in name for name in quantised)
    wide = LocalModel.for_inference(packed.source, None, packed.model.device)
    assert not any(type(module).__name__ == "Linear4bit" for module in wide.model.modules())
    torch.testing.assert_close(*(torch.tensor(one.likelihoods(asked(questions))) for one in (wide, packed)))


def test_likelihoods_do_not_depend_on_pass_size_or_vocabulary_chunks(tiny_model, questions):
    model, plan = load(tiny_model("qwen2-vl")), recipe()
    attach_random_adapter(model, plan)
    whole = torch.tensor(model.likelihoods(asked(questions)))
    gradient = loss_and_gradient(model, plan, whole_pass(model, questions))[1]
    model.pass_tokens, model.path.vocabulary_rows = 1, 7
    torch.testing.assert_close(torch.tensor(model.likelihoods(asked(questions))), whole)
    assert relative_gap(loss_and_gradient(model, plan, whole_pass(model, questions))[1], gradient) < 1e-5


def test_an_image_is_encoded_once_and_again_if_its_file_is_damaged(
    tiny_model, questions, tmp_path, monkeypatch
):
    cache, calls = Location.of(tmp_path), []
    model = load(tiny_model("qwen2-vl"), cache)
    expected = model.likelihoods(asked(questions))
    file = feature_file(model.source.feature_folder(cache, Qwen2VL, model.arithmetic), questions[0].picture)
    whole = file.read()
    file.write(whole[:-10])
    encode = Qwen2VL.encode
    monkeypatch.setattr(Qwen2VL, "encode", lambda self, inputs: calls.append(1) or encode(self, inputs))

    assert load(tiny_model("qwen2-vl"), cache).likelihoods(asked(questions)) == expected
    assert len(calls) == 1 and file.read() == whole


@pytest.mark.parametrize("fast_path", [True, False])
def test_overlong_rows_and_control_tokens_are_refused_by_id(tiny_model, questions, fast_path):
    model = load(tiny_model("qwen2-vl"), fast_path=fast_path)
    with pytest.raises(VsxError, match=r"more than 2048 tokens.*: long \(\d+\)\."):
        model.likelihoods(asked([questions[0], replace(questions[1], id="long", answer="dog " * 2048)]))
    with pytest.raises(VsxError, match=r"marked: <\|image_pad\|> is one of this model's control tokens"):
        model.likelihoods(asked([replace(questions[0], id="marked", question="Is <|image_pad|> here?")]))


def test_features_and_the_verdict_are_made_again_for_other_arithmetic(
    tiny_model, questions, tmp_path, monkeypatch
):
    cache, probes = Location.of(tmp_path), []
    monkeypatch.setattr(local, "reason_for_plain_path", lambda *_: probes.append(1))
    for fast, quantization, expected in [
        (True, "nf4", 1),
        (True, "nf4", 1),
        (True, "none", 2),
        (False, "nf4", 3),
    ]:
        monkeypatch.setattr(precision, "bf16_is_fast", lambda device, fast=fast: fast)
        model = load(tiny_model("llava"), cache, dtype="auto", quantization=quantization)
        assert model.features.embeddings(questions[0].picture).dtype == model.dtype
        assert len(probes) == expected


def test_a_folder_that_was_rewritten_after_planning_is_refused(tiny_model, tmp_path):
    planned = source(str(shutil.copytree(tiny_model("llava"), tmp_path / "model")))
    (tmp_path / "model" / "generation_config.json").write_text('{"repetition_penalty": 2.0}')
    with pytest.raises(VsxError, match="rewritten"):
        LocalModel.load(planned, None, torch.device("cpu"))


def test_processor_options_take_effect_or_are_refused(tiny_model, questions):
    def tokens(family, **options):
        return len(load(tiny_model(family), processor=options).features.tokens_of(questions[0].picture).ids)

    assert tokens("qwen2-vl", max_pixels=32 * 32) < tokens("qwen2-vl")
    assert tokens("internvl", crop_to_patches=False) < tokens("internvl")
    assert tokens("smolvlm", do_image_splitting=False, max_pixels=9) < tokens("smolvlm")
    with pytest.raises(VsxError, match="Did you mean max_pixels"):
        tokens("qwen2-vl", max_pixel=9)


def test_remote_code_runs_only_when_asked_for(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text("raise SystemExit('the repository code ran')")
    with pytest.raises(VsxError, match="trust_remote_code"):
        load(str(tmp_path))
    with pytest.raises(SystemExit, match="the repository code ran"):
        load(str(tmp_path), trust_remote_code=True)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_block_sparse_attention_gives_the_dense_likelihoods(tiny_model, questions, monkeypatch):
    model, used = load(tiny_model("qwen2-vl")), []
    dense = model.likelihoods(asked(questions))
    monkeypatch.setattr(attention, "SPARSE_FROM", 129)  # more than one block
    monkeypatch.setattr(attention, "sparse_works", lambda *_: used.append(True) or True)
    torch.testing.assert_close(torch.tensor(model.likelihoods(asked(questions))), torch.tensor(dense))
    assert used


def test_loading_needs_no_ray_mlflow_or_deepspeed_and_fetches_no_kernel(tiny_model):
    script = f"""
import sys, kernels
kernels.get_kernel = lambda *arguments, **options: print("fetched")
from tests.loaded import load
assert not load({tiny_model("llava")!r}, quantization="nf4").model.use_kernels
print(sorted({{"ray", "mlflow", "deepspeed"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_features_in_memory_are_bounded_by_their_bytes(tiny_model, questions, monkeypatch):
    model, encoded = load(tiny_model("llava"), fast_path=False), []
    first, second, third = list(dict.fromkeys(one.picture for one in questions))[:3]
    monkeypatch.setattr(
        "vsx_ray.models.features._BYTES_IN_MEMORY", 2 * model.features.embeddings(first).nbytes
    )
    inputs = model.chat.picture_inputs
    monkeypatch.setattr(
        model.chat, "picture_inputs", lambda picture: encoded.append(picture) or inputs(picture)
    )
    for picture in (second, first, third, first, second):
        model.features.embeddings(picture)
    assert encoded == [second, third, second]
