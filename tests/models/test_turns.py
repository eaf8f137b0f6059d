"""Earlier turns and system prompts: what each model is shown, and that no template loses one."""

import pytest

from tests.loaded import source
from vsx_ray import api
from vsx_ray.data.record import Message
from vsx_ray.errors import VsxError
from vsx_ray.models.chat import Chat
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import load_processor, load_skeleton
from vsx_ray.models.turns import with_system_prompt

PICTURE = "<|vision_start|><|image_pad|><|vision_end|>"
CHATML = (
    "<|im_start|>system\nLook.<|im_end|>{0}<|im_start|>user\n{1}Who?<|im_end|>{0}"
    "<|im_start|>assistant\nA dog.<|im_end|>{0}<|im_start|>user\nWhere?<|im_end|>{0}<|im_start|>assistant\n"
)
LLAMA = "<|start_header_id|>{}<|end_header_id|>\n\n"
# How each family's text ends. The system prompt replaces a family's own.
SHOWN = {
    "qwen2.5-vl": CHATML.format("\n", PICTURE),
    "qwen3-vl": CHATML.format("\n", PICTURE),
    "qwen3.5": CHATML.format("\n", PICTURE) + "<think>\n\n</think>\n\n",
    "internvl2": CHATML.format("", "<IMG_CONTEXT>\n"),
    "phantom": CHATML.format("", "<IMG_CONTEXT>"),
    "gemma3": "<bos><start_of_turn>user\nLook.\n\n<start_of_image>Who?<end_of_turn>\n<start_of_turn>model\n"
    "A dog.<end_of_turn>\n<start_of_turn>user\nWhere?<end_of_turn>\n<start_of_turn>model\n",
    "gemma4": "<bos><|turn>system\nLook. <turn|>\n<|turn>user\n<|image|>Who?<turn|>\n<|turn>model\nA dog.<turn|>\n"
    "<|turn>user\nWhere?<turn|>\n<|turn>model\n<|channel>thought\n<channel|>",
    "blip2": "Look.\nQuestion: Who? Answer: A dog. Question: Where? Answer:",
    "minicpm": f"{LLAMA}Look.<|eot_id|>{LLAMA}<unk>\nWho?<|eot_id|>{LLAMA}A dog.<|eot_id|>{LLAMA}Where?<|eot_id|>"
    f"{LLAMA}".format("system", "user", "assistant", "user", "assistant"),
    "videollama2": "[INST] <<SYS>>\nLook.\n<</SYS>>\n\n<unk> \nWho? [/INST] A dog.</s> [INST] Where? [/INST]",
}


@pytest.fixture
def prompt(questions):
    return Prompt("q", (questions[0].picture, "Who?", Message("assistant", "A dog."), "Where?"))


def chat_of(folder, system_prompt="Look.", template=None, family=None):
    """It has no weights."""
    model = source(folder)
    processor, options = load_processor(model)
    if template:
        processor.chat_template = template
    return Chat((family or model.family)(load_skeleton(model), processor), options, None, system_prompt)


@pytest.mark.parametrize("family", SHOWN)
def test_a_conversation_is_shown_whole_and_only_its_last_answer_is_scored(family, tiny_model, prompt):
    chat = chat_of(tiny_model(family))
    opening = chat.opening(prompt)
    (answered,) = chat.exchange(Continuations(prompt, ("Two.",)))
    assert opening.text.endswith(SHOWN[family])
    assert answered.tokens[: -answered.scored].tolist() == opening.tokens.tolist()
    assert chat.decode(answered.tokens[-answered.scored :].tolist()).text.strip() == "Two."


def test_a_rows_own_system_turn_follows_the_system_prompt_and_is_not_repeated():
    def system(own, setting):
        return with_system_prompt((Message("system", own), "Who?"), setting)

    assert system("Be brief.", "Look.") == (Message("system", "Look.\n\nBe brief."), "Who?")
    assert system("Look.\n", "Look.") == system("Look.", None) == (Message("system", "Look."), "Who?")


TURN = "{% for c in m.content %}{{ c.text or '<image>' }}{% endfor %};"
REST = "user:<image>Who?;assistant:A dog.;user:Where?;"
MOVED = "user:Look.\n\n" + REST.removeprefix("user:")


def looping(system):
    other = "{{ m.role }}:" + TURN
    turn = "{% if m.role == 'system' %}" + system + "{% else %}" + other + "{% endif %}"
    return "{% for m in messages %}" + turn + "{% endfor %}"


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("system:" + TURN, "system:Look.;" + REST),
        ("system:{{ m.content }};", "system:Look.;" + REST),
        ("{{ 'system:' + m.content }};", "system:Look.;" + REST),
        ("", MOVED),
        ("{{ raise_exception('No system role') }}", MOVED),
        ("assistant:" + TURN, MOVED),
        ("{% if add_generation_prompt %}system:" + TURN + "{% endif %}", MOVED),
    ],
    ids=["parts", "prints", "adds", "drops", "refuses", "as-assistant", "drops-in-training"],
)
def test_no_template_loses_the_system_prompt(system, expected, tiny_model, prompt):
    assert chat_of(tiny_model("llava"), template=looping(system)).opening(prompt).text == expected


def test_a_template_that_drops_earlier_turns_is_refused(tiny_model, prompt):
    chat = chat_of(tiny_model("llava"), None, "{% for m in messages[-2:] %}" + TURN + "{% endfor %}")
    with pytest.raises(VsxError, match="its chat template leaves out or garbles a turn"):
        chat.opening(prompt)


def test_families_that_know_nothing_of_turns_get_the_system_prompt_as_text(tiny_model, prompt):
    class Brief(api.Family):
        def render(self, parts, answer):
            return super().render([*parts, " Answer briefly."], answer)

    class Own(api.Family):
        def render(self, parts, answer):
            return "".join(part if isinstance(part, str) else "<image>" for part in parts) + (answer or "")

    brief = chat_of(tiny_model("llava"), template=looping("system:" + TURN), family=Brief)
    assert brief.opening(prompt).text == "system:Look.;" + REST.replace("Where?", "Where? Answer briefly.")
    own = chat_of(tiny_model("llava"), family=Own)
    assert own.opening(Prompt("q", prompt.parts[:2])).text == "Look.\n\n<image>Who?"
    with pytest.raises(VsxError, match="cannot be shown this conversation"):
        own.opening(prompt)


def test_control_tokens_are_refused_in_every_turn(tiny_model, prompt):
    with pytest.raises(VsxError, match=r"model\.system_prompt: <end> is one of"):
        chat_of(tiny_model("llava"), "Stop at <end>.")
    chat = chat_of(tiny_model("llava"))
    for role in ("system", "assistant"):
        with pytest.raises(VsxError, match="q: <end> is one of"):
            chat.opening(Prompt("q", (Message(role, "<end>"), *prompt.parts)))
