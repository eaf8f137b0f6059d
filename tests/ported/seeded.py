"""What the tiny MiniCPM and VideoLLaMA2 share. The oracles import it too, beside an old transformers."""

import json
import zlib

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

WORDS = """What is the warmest nearest densest thing in this image here? How many people are there? Where is it?
A dog by the door. Two chairs and low table. One. Three. None. On left right. Answer: B C D Look!! user assistant
You helpful, respectful honest Always answer helpfully possible, while being safe. Your answers should not include
any harmful, unethical, dangerous, illegal content. Please ensure that your responses socially unbiased positive
question does make sense, factually coherent, explain why instead something correct. information. [INST]"""
LANGUAGE = {
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "torch_dtype": "float16",
}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
# Each is some pictures' sizes and a question.
CASES = [
    ([(40, 40)], "What is in this image?"),
    ([(150, 61)], "Look!! How many   people are there?\nA. One.\nB. Two.  "),
    ([(67, 131)], " Où is the warmest thing, 热?"),
]
REPLY_TOKENS = 12


def picture(size):
    random = np.random.RandomState(sum(size))
    return Image.fromarray(random.randint(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def sample(values, count=128):
    """Evenly spread values of a tensor, few enough to keep."""
    flat = values.detach().flatten().float()
    return [round(value, 6) for value in flat[np.linspace(0, len(flat) - 1, count).astype(int)].tolist()]


def word_starts(space):
    """Each word's beginnings, shortest first, so that each is an earlier one and a letter."""
    words = [space + word for word in WORDS.split()]
    return sorted(
        {word[:end] for word in words for end in range(2, len(word) + 1)}, key=lambda w: (len(w), w)
    )


def linear(name, after, before, *kernel, bias=True):
    return {f"{name}.weight": (after, before, *kernel)} | ({f"{name}.bias": (after,)} if bias else {})


def norm(name, width):
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def language_shapes(prefix, config):
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {f"self_attn.{name}_proj": (width, width) for name in "qo"}
    layer |= {f"self_attn.{name}_proj": (keys, width) for name in "kv"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {
        "lm_head": (vocabulary, width),
        "model.embed_tokens": (vocabulary, width),
        "model.norm": (width,),
    }
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}


def tower_shapes(prefix):
    width, inner = TOWER["hidden_size"], TOWER["intermediate_size"]
    shapes = norm(f"{prefix}post_layernorm", width)
    for number in range(TOWER["num_hidden_layers"]):
        layer = f"{prefix}encoder.layers.{number}"
        shapes |= norm(f"{layer}.layer_norm1", width) | norm(f"{layer}.layer_norm2", width)
        shapes |= linear(f"{layer}.mlp.fc1", inner, width) | linear(f"{layer}.mlp.fc2", width, inner)
        for name in ("q", "k", "v", "out"):
            shapes |= linear(f"{layer}.self_attn.{name}_proj", width, width)
    return shapes


def write(folder, shapes, unlikely=(), **files):
    """Random weights of these shapes, and a JSON file for each keyword. Replies lack `unlikely` tokens."""

    def weight(name, shape):
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if len(shape) > 1:
            return noise * np.prod(shape[1:]) ** -0.5
        return 0.2 * noise + name.endswith("weight")

    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: weight(name, shape).astype(np.float32) for name, shape in shapes.items()}
    for token in unlikely:
        weights["lm_head.weight"][token] *= 0.1
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
