"""Tiny random checkpoints in InternVL2's original layout. The oracle runs this too, under transformers 4."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import pre_tokenizers
from transformers.utils import sentencepiece_model_pb2_new as sentencepiece

WORDS = """What is the warmest nearest densest thing in this image here How many people are there Where it dog by
door Two chairs and low table One Three None On left right Answer user assistant system 人工智能 模型"""
MARKERS = ["<|im_end|>", "<|im_start|>", "<img>", "</img>", "<IMG_CONTEXT>"]
WIDTH, INNER, HEADS, KEY_HEADS, LAYERS = 96, 128, 6, 2, 2
VISION_WIDTH, VISION_INNER = 32, 48


def pieces(space):
    """Every beginning of each word, with a space before it and without, shortest first."""
    words = [lead + word for word in WORDS.split() for lead in ("", space)] + [space * 3]
    return sorted(
        {word[:end] for word in words for end in range(2, len(word) + 1)}, key=lambda x: (len(x), x)
    )


def write_added_tokens(folder, added, **settings):
    listed = {
        index: {"content": text, "special": True, "normalized": False, "lstrip": False, "rstrip": False}
        for index, text in added.items()
    }
    settings["additional_special_tokens"] = MARKERS
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": listed} | settings))
    return max(added) + 1


def internlm2_tokenizer(folder):
    """Like the real file, it has a null piece, user-defined pieces, and two of those that are replaced."""
    model = sentencepiece.ModelProto()
    kind = model.SentencePiece
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    normal = [*pieces("▁"), *sorted(set("".join(WORDS.split()) + "▁\0\n.,?'—"))]
    for texts, type in [
        (["<unk>"], kind.UNKNOWN),
        (["<s>", "</s>"], kind.CONTROL),
        ([f"<0x{byte:02X}>" for byte in range(256)], kind.BYTE),
        (normal, kind.NORMAL),
        (["——", "[UNUSED_TOKEN_0]", "[UNUSED_TOKEN_1]", "[UNUSED_TOKEN_2]"], kind.USER_DEFINED),
    ]:
        for rank, text in enumerate(texts):
            model.pieces.add(piece=text, type=type, score=-rank if type == kind.NORMAL else 0)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    added = dict(enumerate(["<unk>", "<s>", "</s>"])) | dict(enumerate(MARKERS, len(model.pieces) - 2))
    return write_added_tokens(folder, added, tokenizer_class="InternLM2Tokenizer")


def qwen2_tokenizer(folder):
    merged = [piece for piece in pieces("Ġ") if piece.replace("Ġ", "").isascii()]
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *merged]
    (folder / "vocab.json").write_text(json.dumps({text: index for index, text in enumerate(vocabulary)}))
    merges = "".join(f"{piece[:-1]} {piece[-1]}\n" for piece in merged)
    (folder / "merges.txt").write_text("#version: 0.2\n" + merges, encoding="utf-8")
    added = dict(enumerate(["<|endoftext|>", *MARKERS], len(vocabulary)))
    return write_added_tokens(folder, added, tokenizer_class="Qwen2Tokenizer", pad_token="<|endoftext|>")


def linear(name, outputs, inputs, bias=True):
    return {f"{name}.weight": (outputs, inputs)} | ({f"{name}.bias": (outputs,)} if bias else {})


def norm(name, width, bias=True):
    return {f"{name}.weight": (width,)} | ({f"{name}.bias": (width,)} if bias else {})


def vision_shapes(side, patch, large, projector):
    """`large` is the tower of the 26B model and above: RMS norms, also of queries and keys."""
    width = VISION_WIDTH
    shapes = {
        "vision_model.embeddings.class_embedding": (1, 1, width),
        "vision_model.embeddings.position_embedding": (1, 1 + (side // patch) ** 2, width),
        "vision_model.embeddings.patch_embedding.weight": (width, 3, patch, patch),
        "vision_model.embeddings.patch_embedding.bias": (width,),
    }
    for index in range(LAYERS):
        at = f"vision_model.encoder.layers.{index}."
        shapes |= linear(at + "attn.qkv", 3 * width, width, not large) | linear(
            at + "attn.proj", width, width
        )
        shapes |= linear(at + "mlp.fc1", VISION_INNER, width) | linear(at + "mlp.fc2", width, VISION_INNER)
        shapes |= {at + "ls1": (width,), at + "ls2": (width,)}
        for name in ["norm1", "norm2"] + large * ["attn.q_norm", "attn.k_norm"]:
            shapes |= norm(at + name, width, not large)
    shapes |= norm(f"{projector}.0", 4 * width) | linear(f"{projector}.1", WIDTH, 4 * width)
    return shapes | linear(f"{projector}.3", WIDTH, WIDTH)


def language_shapes(qwen, vocabulary):
    keys = KEY_HEADS * WIDTH // HEADS
    if qwen:
        embeddings, head = "embed_tokens", "lm_head"
        layer = linear("self_attn.q_proj", WIDTH, WIDTH) | linear("self_attn.k_proj", keys, WIDTH)
        layer |= linear("self_attn.v_proj", keys, WIDTH) | linear("self_attn.o_proj", WIDTH, WIDTH, False)
        gate, up, down = (f"mlp.{name}_proj" for name in ("gate", "up", "down"))
        norms = ("input_layernorm", "post_attention_layernorm")
    else:
        embeddings, head = "tok_embeddings", "output"
        layer = linear("attention.wqkv", WIDTH + 2 * keys, WIDTH, False)
        layer |= linear("attention.wo", WIDTH, WIDTH, False)
        gate, up, down = (f"feed_forward.w{number}" for number in (1, 3, 2))
        norms = ("attention_norm", "ffn_norm")
    layer |= linear(gate, INNER, WIDTH, False) | linear(up, INNER, WIDTH, False)
    layer |= linear(down, WIDTH, INNER, False) | {f"{name}.weight": (WIDTH,) for name in norms}
    return each_layer(layer) | {
        f"language_model.model.{embeddings}.weight": (vocabulary, WIDTH),
        "language_model.model.norm.weight": (WIDTH,),
        f"language_model.{head}.weight": (vocabulary, WIDTH),
    }


def each_layer(shapes):
    return {
        f"language_model.model.layers.{index}.{name}": shape
        for index in range(LAYERS)
        for name, shape in shapes.items()
    }


def random_tensors(shapes):
    """No two are alike, norms and biases included, so that any mix-up shows."""
    random, tensors = np.random.RandomState(0), {}
    for name, shape in shapes.items():
        is_scale = len(shape) == 1 and not name.endswith("bias")
        deviation = 1.2 * np.prod(shape[1:]) ** -0.5 if len(shape) in (2, 4) else 0.2
        tensors[name] = random.normal(is_scale, deviation, shape).astype(np.float32)
        if name.endswith(("tok_embeddings.weight", "embed_tokens.weight")):
            tensors[name] *= 20  # so that each token of a reply depends on the last
        if name.endswith(("output.weight", "lm_head.weight")):
            tensors[name][:259] *= 0.1  # so that replies are words, not stray bytes
    return tensors


def settings(vocabulary, side, patch, qwen=False, large=False):
    def stack(width, inner, heads):
        sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
        return sizes | {"num_hidden_layers": LAYERS}

    language = stack(WIDTH, INNER, HEADS) | {
        "num_key_value_heads": KEY_HEADS,
        "vocab_size": vocabulary,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1000000,
    }
    if qwen:
        language |= {"architectures": ["Qwen2ForCausalLM"], "tie_word_embeddings": True}
        language["bos_token_id"] = vocabulary - len(MARKERS) - 1
    else:
        language |= {"architectures": ["InternLM2ForCausalLM"], "bias": False, "pad_token_id": 2}
        language |= {"rope_scaling": {"type": "dynamic", "factor": 2.0}}
    vision = stack(VISION_WIDTH, VISION_INNER, 2) | {
        "image_size": side,
        "patch_size": patch,
        "qkv_bias": not large,
        "qk_normalization": large,
        "norm_type": "rms_norm" if large else "layer_norm",
    }
    return {
        "model_type": "internvl_chat",
        "auto_map": {"AutoConfig": "configuration_internvl_chat.InternVLChatConfig"},
        "llm_config": language,
        "vision_config": vision,
        "force_image_size": side,
        "downsample_ratio": 0.5,
        "ps_version": "v2",
        "dynamic_image_size": True,
        "use_thumbnail": True,
        "max_dynamic_patch": 12,
    }


def write(folder, config, tensors):
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, str(folder / "model.safetensors"), {"format": "pt"})


def save(folder, template="internlm2-chat", qwen=False, large=False, side=32, patch=8):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = (qwen2_tokenizer if qwen else internlm2_tokenizer)(folder)
    shapes = vision_shapes(side, patch, large, "mlp1") | language_shapes(qwen, vocabulary)
    config = settings(vocabulary, side, patch, qwen, large) | {"template": template}
    write(folder, config, random_tensors(shapes))
