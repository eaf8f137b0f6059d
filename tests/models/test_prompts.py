"""What each model is shown, against what its published chat template gives.

Qwen's and Gemma's templates are the published ones, which TRL installs. Those of LLaVA and InternVL are written in
tests/tiny.py, to give what the templates in transformers' own tests and conversion scripts give.
"""

import pytest

from tests import tiny
from tests.loaded import load
from vsx_ray.models.interface import Continuations, Prompt

QWEN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
QWEN_2 = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n" + QWEN
QWEN_PICTURE = "<|vision_start|><|image_pad|><|vision_end|>"
# The prompt around its content, a picture, whether a picture keeps its place after text, and what is scored.
PUBLISHED = {
    "qwen2-vl": (QWEN_2, QWEN_PICTURE, True, "Two.<|im_end|>"),
    "qwen2.5-vl": (QWEN_2, QWEN_PICTURE, True, "Two.<|im_end|>"),
    "qwen3-vl": (QWEN, QWEN_PICTURE, True, "Two.<|im_end|>"),
    "qwen3.5": (QWEN + "<think>\n\n</think>\n\n", QWEN_PICTURE, True, "Two.<|im_end|>"),
    "internvl": (QWEN, "<IMG_CONTEXT>\n", True, "Two.<|im_end|>"),
    "llava": ("<s>USER: {} ASSISTANT:", "<image>\n", False, " Two.<end>"),
    "llava-onevision": (
        "<|im_start|>user {}<|im_end|><|im_start|>assistant\n",
        "<image>\n",
        False,
        "Two.<|im_end|>",
    ),
    "gemma3": (
        "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "\n\n<start_of_image><image_soft_token><end_of_image>\n\n",
        True,
        "Two.<end_of_turn>",
    ),
    "gemma4": (
        "<bos><|turn>user\n{}<turn|>\n<|turn>model\n<|channel>thought\n<channel|>",
        "<|image|>",
        True,
        "Two.<turn|>",
    ),
}


@pytest.mark.parametrize("family", PUBLISHED)
def test_an_answer_is_scored_right_after_the_published_prompt(family, tiny_model, questions, tmp_path):
    around, shown, keeps_place, scored = PUBLISHED[family]
    folder = tiny.save(family, tmp_path, chat="qwen2_5_vl") if family == "qwen2-vl" else tiny_model(family)
    model, picture = load(str(folder)), questions[0].picture
    assert (model.plain_reason is None) == (family in tiny.FAST)
    decode = model.family.processor.tokenizer.decode

    for parts, content in {
        (picture, "How many?"): f"{shown}How many?",
        ("How many?", picture): f"How many?{shown}" if keeps_place else f"{shown}How many?",
    }.items():
        opening = model.chat.opening(Prompt("q", parts))
        (answered,) = model.chat.exchange(Continuations(opening.prompt, ("Two.",)))
        assert decode(opening.tokens) == around.format(content)
        assert answered.tokens[: -answered.scored].tolist() == opening.tokens.tolist()
        assert decode(answered.tokens[-answered.scored :]) == scored
        assert answered.tokens[-1] in model.chat.stop_tokens
        if not model.plain_reason:
            assert (
                model.path.tokens(answered).tolist() == model.chat.inputs([answered])["input_ids"][0].tolist()
            )


def test_qwen3_5_stops_at_the_end_of_its_turn_whatever_its_generation_config_says(tiny_model):
    family = load(tiny_model("qwen3.5")).family
    family.model.generation_config.eos_token_id = 0
    assert family.processor.tokenizer.convert_ids_to_tokens(family.stop_tokens()) == ["<|im_end|>", "<pad>"]
