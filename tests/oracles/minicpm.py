"""Writes minicpm.json: what the authors' code makes of the tiny MiniCPM-Llama3-V 2.5.

    python -m tests.oracles.minicpm CHECKOUT

CHECKOUT is the model repository openbmb/MiniCPM-Llama3-V-2_5 at 4520826; its weights are not needed. Run this in
an environment of its own, with transformers 4.40.0 and torchvision.
"""

import builtins
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import torch
from PIL import Image

from tests.ported import minicpm, seeded

# Sensors' sizes, the edges of slicing, and a strip.
REAL_SIZES = [(160, 120), (448, 448), (449, 448), (640, 480), (640, 512), (730, 530), (1280, 1024)]
REAL_SIZES += [(1024, 1024), (1242, 375), (1920, 1080), (2048, 2500), (3000, 17), (333, 1001)]


def main(checkout):
    sys.path.append(str(checkout.parent))
    builtins.List = list  # their annotations got it through a star import from an older torch

    def theirs(module):
        return import_module(f"{checkout.name}.{module}")

    slicer = theirs("image_processing_minicpmv").MiniCPMVImageProcessor
    template = json.loads((checkout / "tokenizer_config.json").read_text())["chat_template"]
    values = {}
    # At 128, a view has as many patches as in the real model.
    for variant in ({"adds_start": True}, {"adds_start": False, "resolution": 128}):
        with tempfile.TemporaryDirectory() as folder:
            minicpm.save(Path(folder), **variant)
            model, report = theirs("modeling_minicpmv").MiniCPMV.from_pretrained(
                folder, torch_dtype=torch.float32, output_loading_info=True
            )
            assert not any(report.values()), report
            words = theirs("tokenization_minicpmv_fast").MiniCPMVTokenizerFast.from_pretrained(folder)
            words.chat_template = template
            processor = theirs("processing_minicpmv").MiniCPMVProcessor(slicer.from_pretrained(folder), words)
        values[json.dumps(variant)] = [ask(model, processor, *case) for case in minicpm.CASES]

    real = slicer.from_pretrained(checkout)
    views = [
        [size, [view.size for view in real.get_sliced_images(Image.new("L", size))]] for size in REAL_SIZES
    ]
    Path(__file__).with_suffix(".json").write_text(json.dumps({"variants": values, "views": views}) + "\n")


def ask(model, processor, sizes, question):
    """Through their `chat`, watching what it passes on."""
    seen = {}

    def generate(inputs, **options):
        seen["tokens"] = inputs["input_ids"][0].tolist()
        # Each view is a row of patches: [3, patch, patches x patch].
        rows = [
            view.unflatten(2, (-1, minicpm.PATCH)).permute(2, 0, 1, 3) for view in inputs["pixel_values"][0]
        ]
        seen["pixels"] = seeded.sample(torch.cat(rows))
        return type(model).generate(model, inputs, **options)

    model.generate, steps = generate, []
    hook = model.llm.lm_head.register_forward_hook(lambda _, __, logits: steps.append(logits[0]))
    greedy = {"sampling": False, "num_beams": 1, "repetition_penalty": 1.0}
    turns, words = [{"role": "user", "content": [*map(seeded.picture, sizes), question]}], processor.tokenizer
    reply = model.chat(None, turns, words, processor, max_new_tokens=seeded.REPLY_TOKENS, **greedy)
    hook.remove()
    return seen | {"logits": seeded.sample(steps[0]), "reply": reply}


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
