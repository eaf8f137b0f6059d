"""Writes videollama2.json: what the authors' code makes of the tiny VideoLLaMA2.

    python -m tests.oracles.videollama2 CHECKOUT

CHECKOUT is github.com/DAMO-NLP-SG/VideoLLaMA2 at c0bb03a. Run this in an environment of its own, with
transformers 4.40.0, timm 1.0.3, accelerate, einops, sentencepiece, decord, imageio and opencv.
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import CLIPImageProcessor, CLIPVisionConfig, CLIPVisionModel

from tests.ported import seeded, videollama2


def main(checkout):
    sys.path.append(str(checkout))
    import videollama2 as theirs

    # Their code asks for a GPU, half precision and FlashAttention. Here it gets a CPU and fp32.
    torch.Tensor.cuda = torch.Tensor.half = lambda tensor: tensor
    CLIPVisionModel._autoset_attn_implementation = classmethod(lambda _, config, **__: config)
    values = {}
    for variant in ({"legacy": True}, {"legacy": False}):
        with tempfile.TemporaryDirectory() as folder, chdir(folder), patch("torch.float16", torch.float32):
            videollama2.save(Path("tiny"), **variant)
            # They read the tower's settings by its name, which a folder can stand for.
            tower, side = "openai/clip-vit-large-patch14-336", videollama2.SIDE
            CLIPVisionConfig(**videollama2.TOWER).save_pretrained(tower)
            CLIPImageProcessor(size=side, crop_size=side).save_pretrained(tower)
            model, processors, words = theirs.model_init("tiny", device="cpu")
            _, report = type(model).from_pretrained("tiny", output_loading_info=True)
            assert not any(report.values()) and model.dtype == torch.float32, report
            values[json.dumps(variant)] = [
                ask(theirs, model, processors, words, *case) for case in seeded.CASES
            ]
    Path(__file__).with_suffix(".json").write_text(json.dumps({"variants": values}) + "\n")


def ask(theirs, model, processors, words, sizes, question):
    """Through their `mm_infer`, watching what it passes on."""
    seeded.picture(*sizes).save("picture.png")
    pixels, steps = processors["image"]("picture.png"), []
    hook = model.lm_head.register_forward_hook(lambda _, __, logits: steps.append(logits[0]))
    with patch.object(model, "generate", wraps=model.generate) as generate:
        reply = theirs.mm_infer(pixels, question, model, words, "image", max_new_tokens=seeded.REPLY_TOKENS)
    hook.remove()
    # One negative id stands for all of the picture's features, where we have <unk> for each.
    tokens = generate.call_args.args[0][0].tolist()
    place = tokens.index(theirs.constants.IMAGE_TOKEN_INDEX)
    tokens[place : place + 1] = [words.unk_token_id] * (len(steps[0]) - len(tokens) + 1)
    return {
        "tokens": tokens,
        "pixels": seeded.sample(pixels),
        "logits": seeded.sample(steps[0]),
        "reply": reply,
    }


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
