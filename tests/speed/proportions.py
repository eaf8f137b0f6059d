"""A random Qwen2-VL with the 7B model's proportions, Table VI's data to scale, and what both cost in operations.

Every width of the language model is an eighth of the real one, so a token takes a 64th of the operations. As at
7B, an image is 324 tokens and costs about as much to encode as 148 tokens, and a row of logits costs 8% of a token.
"""

import json
from dataclasses import dataclass
from statistics import mean

import numpy as np
from PIL import Image

from tests import tiny
from tests.speed.shapes import WORDS

WIDTH, INNER, LAYERS, VOCABULARY, RANK = 448, 2368, 28, 19008, 8
TOWER_WIDTH, TOWER_LAYERS, IMAGE_TOKENS, REPLY_TOKENS = 528, 2, 324, 4
LANGUAGE = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 7,
    "num_key_value_heads": 1,
    "initializer_range": 0.02,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]},
}
VISION = {
    "depth": TOWER_LAYERS,
    "embed_dim": TOWER_WIDTH,
    "hidden_size": WIDTH,
    "num_heads": 6,
    "initializer_range": 0.02,
}
SENSORS = ("thermal", "depth", "xray")
# Answers in a question's loss.
ANSWERS = {"sft": 1, "dpo": 2, "ipo": 2, "simpo": 2, "dna": 4}


def save_model(folder):
    import torch
    from transformers import AutoModelForImageTextToText

    processor, config = tiny.qwen(2, LANGUAGE, VISION, patch=14, max_pixels=512 * 512)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    # So that replies are made of tokens which can be read, and compared between the two sides.
    model.lm_head.weight.data[len(processor.tokenizer) :] = 0
    model.lm_head.weight.data[processor.tokenizer.all_special_ids] = 0
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def write_data(folder, n):
    """Table VI with `n` in place of 200. VS-TDX has 10,160 questions on 6,248 images."""
    random = np.random.default_rng(0)

    def words(count):
        return " ".join(random.choice(WORDS, count + random.integers(-3, 4)))

    def write(name, images, questions, answer_words):
        rows = []
        for number in range(questions):
            index = number * images // questions
            file = folder / f"{name}{index}.png"
            if not file.exists():
                Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8)).resize((512, 512)).save(
                    file
                )
            answer, *negatives = (f"{words(answer_words - 1)} {last}" for last in WORDS[:4])
            row = {
                "image": file.name,
                "sensor": SENSORS[index % 3],
                "task": "existence",
                "question": words(14),
            }
            rows.append(json.dumps(row | {"answer": answer, "negatives": negatives}))
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
        return str(folder / f"{name}.jsonl")

    # With its four options and its instruction, a test question then has about 75 tokens.
    return write("train", 3 * n, 18 * n, 9), write("test", 6248 * n // 200, 10160 * n // 200, 5)


@dataclass
class Operations:
    """Table VI's products with weights, and the tower's attention, in TFLOP."""

    sizes: list[int]
    questions: int
    images: int
    # Mean text tokens of a training prompt, an answer and an evaluation prompt.
    prompt: float
    answer: float
    asked: float

    token = 2 * LAYERS * WIDTH * (2 * WIDTH + 2 * WIDTH // 7 + 3 * INNER) / 1e12
    logits = 2 * WIDTH * VOCABULARY / 1e12
    encoding = (
        4 * IMAGE_TOKENS * TOWER_WIDTH * (TOWER_LAYERS * (24 * TOWER_WIDTH + 16 * IMAGE_TOKENS) + 2 * 1176)
        + 8 * IMAGE_TOKENS * TOWER_WIDTH * (4 * TOWER_WIDTH + WIDTH)
    ) / 1e12

    @classmethod
    def of(cls, tokenizer, sizes, training, requests):
        def length(texts):
            return mean(len(ids) for ids in tokenizer(list(texts))["input_ids"])

        frame = length(["<s>user\n<|vision_start|><|vision_end|><end>\n<s>assistant\n"])
        return cls(
            sizes,
            len(requests),
            len({request.prompt.pictures for request in requests}),
            frame + length(one.question for one in training),
            1 + length(one.answer for one in training),
            frame + length(request.prompt.parts[1] for request in requests),
        )

    @property
    def cells(self):
        return 1 + len(ANSWERS) * len(self.sizes)

    def _reply(self):
        return (self.asked + REPLY_TOKENS - 1) * self.token + REPLY_TOKENS * self.logits

    def _text(self, answers):
        """A forward pass over one question's text."""
        return self.prompt * self.token + answers * self.answer * (self.token + self.logits)

    def peer(self):
        """Training and evaluation. With frozen weights, a backward pass costs what the forward one does."""
        image = IMAGE_TOKENS * self.token
        forward = image + self._text(1)
        rows, reference_rows = sum(ANSWERS.values()), ANSWERS["dpo"] + ANSWERS["ipo"]
        question = rows * (self.encoding + 2 * forward) + reference_rows * (self.encoding + forward)
        return 18 * sum(self.sizes) * question, self.cells * self.questions * (
            self.encoding + image + self._reply()
        )

    def ours(self, after_image):
        image, trained = IMAGE_TOKENS * self.token, 3 * sum(self.sizes)
        # DPO and IPO share one reference pass.
        text = 6 * (sum(2 * self._text(count) for count in ANSWERS.values()) + self._text(2))
        training = 3 * max(self.sizes) * (self.encoding + after_image * image) + trained * text
        if not after_image:
            training += trained * (2 * len(ANSWERS) + 1) * image
        seen = self.images * (self.encoding + (1 if after_image else self.cells) * image)
        return training, seen + self.cells * self.questions * self._reply()
