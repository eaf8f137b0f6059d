"""Writes internvl2.json: what the authors' code gives on our tiny InternVL2 and Phantom checkpoints.

    python -m tests.oracles.internvl2 PATH/TO/InternVL PATH/TO/Phantom

Those are checkouts of github.com/OpenGVLab/InternVL (2410d1d) and github.com/ByungKwanLee/Phantom (aa61802). Run it
in an environment of its own, with torch, torchvision, einops, protobuf, transformers==4.37.2, timm==0.9.12,
peft==0.10.0, accelerate==0.28.0 and sentencepiece==0.2.0.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor
from transformers import Qwen2Tokenizer

from tests.oracles import internvl2_cases as cases

GREEDY = {"do_sample": False, "max_new_tokens": cases.NEW_TOKENS}


def load(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report  # so the checkpoint is in their layout
    return model.eval()


def texts(tokenizer):
    encoded = [tokenizer(text, add_special_tokens=False).input_ids for text in cases.TEXTS]
    return [{"ids": ids, "decoded": tokenizer.decode(ids, skip_special_tokens=True)} for ids in encoded]


def embed(model, ids, pixels, image_token):
    embeddings = model.language_model.get_input_embeddings()(ids)
    embeddings[ids == image_token] = model.extract_feature(pixels).flatten(0, 1)
    return embeddings


def ask_internvl(folder):
    from internvl.model.internlm2.tokenization_internlm2 import InternLM2Tokenizer
    from internvl.model.internvl_chat import InternVLChatModel
    from internvl.train.dataset import build_transform, dynamic_preprocess

    model = load(InternVLChatModel, folder)
    kind = InternLM2Tokenizer if Path(folder, "tokenizer.model").exists() else Qwen2Tokenizer
    tokenizer, side = kind.from_pretrained(folder), model.config.force_image_size

    def tiles(image):
        return dynamic_preprocess(image, max_num=12, image_size=side, use_thumbnail=True)

    answers = []
    for size, question in cases.QUESTIONS:
        pixels = torch.stack(list(map(build_transform(False, side), tiles(cases.picture(size)))))
        with patch.object(model, "generate", wraps=model.generate) as generate:
            (reply,) = model.batch_chat(tokenizer, pixels, [question], dict(GREEDY), [len(pixels)])
        asked = generate.call_args.kwargs
        ids = asked["input_ids"]
        logits = model(pixels, ids, image_flags=torch.ones(len(pixels), 1)).logits
        answers.append(cases.note(ids[0], pixels, logits[0]) | {"reply": reply})
    counts = [len(tiles(Image.new("1", size))) for size in cases.SIZES]
    return {"answers": answers, "texts": texts(tokenizer), "tiles": counts, "stop": [asked["eos_token_id"]]}


def flash_attention(query, key, value, dropout, softmax_scale, causal):
    """Stands in for the GPU kernel. Their eager attention would leave the phantom step out."""
    heads_first = (one.transpose(1, 2) for one in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(
        *heads_first, is_causal=causal, scale=softmax_scale, enable_gqa=True
    ).transpose(1, 2)


def ask_phantom(folder):
    from model.arch_7b import modeling_internlm2 as language
    from model.arch_7b.modeling_phantom import PhantomForCausalLM
    from model.arch_7b.tokenization_internlm2 import InternLM2Tokenizer
    from utils.utils import dynamic_preprocess, output_filtering

    language.has_flash_attn, language.flash_attn_func = True, flash_attention
    language._import_flash_attn = lambda: None
    language.INTERNLM2_ATTENTION_CLASSES["eager"] = language.InternLM2FlashAttention2
    model, tokenizer = load(PhantomForCausalLM, folder), InternLM2Tokenizer.from_pretrained(folder)
    model.language_model.config.attn_implementation = "flash_attention_2"
    # Their `generate` rounds the pixels to bf16. In fp32, it gets them as they were.
    extract, answers = model.extract_feature, []
    for size, question in cases.QUESTIONS:
        row = {"image": pil_to_tensor(cases.picture(size)), "question": question}
        inputs = model.eval_process([row], tokenizer, "demo", "cpu")
        ids, pixels = inputs["input_ids"], inputs["pixel_values"]
        with patch.object(model, "extract_feature", return_value=extract(pixels)):
            tokens = model.generate(**inputs, **GREEDY)
        reply = output_filtering(tokenizer.batch_decode(tokens, skip_special_tokens=True)[0], model)
        logits = model.language_model(
            inputs_embeds=embed(model, ids, pixels, model.config.image_token_index),
            phantom_position=inputs["phantom_position"],
        ).logits
        answers.append(cases.note(ids[0], pixels, logits[0]) | {"reply": reply})
    counts = [len(dynamic_preprocess(pil_to_tensor(Image.new("L", size)))) for size in cases.SIZES]
    return {
        "answers": answers,
        "texts": texts(tokenizer),
        "tiles": counts,
        "stop": [model.config.eos_token_id],
    }


def use_checkouts(internvl, phantom):
    sys.path += [str(Path(internvl, "internvl_chat")), phantom]
    # InternVL's tiling shares a file with its video readers.
    sys.modules.update({name: MagicMock(__spec__=MagicMock()) for name in ("cv2", "imageio", "decord")})


@torch.no_grad()
def main():
    use_checkouts(*sys.argv[1:])
    values = {}
    for name, save in cases.CHECKPOINTS.items():
        with tempfile.TemporaryDirectory() as folder:
            save(folder)
            values[name] = (ask_phantom if name == "phantom" else ask_internvl)(folder)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in values.items())
    cases.VALUES.write_text("{\n" + lines + "\n}\n")


if __name__ == "__main__":
    main()
