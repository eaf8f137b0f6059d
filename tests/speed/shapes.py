"""Models of the real 7B shapes with random weights, and questions of the real lengths."""

from importlib.util import find_spec

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from tests import tiny
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture, Question
from vsx_ray.models.families import FAMILIES
from vsx_ray.models.local import LocalModel
from vsx_ray.models.precision import compute_dtype
from vsx_ray.models.source import Source

# Each of these is one token, so that lengths are like those of real questions.
WORDS = [word for word in tiny.WORDS.split() if word.isalpha() and word.islower()]


def qwen():
    language = {
        "vocab_size": 152064,
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "initializer_range": 0.02,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
    }
    vision = {"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "num_heads": 16, "initializer_range": 0.02}
    return tiny.qwen(2, language, vision, patch=14, max_pixels=512 * 512)


def llava():
    processor, config = tiny.llava(
        336,
        vocab_size=32064,
        hidden_size=4096,
        intermediate_size=11008,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=32,
        max_position_embeddings=4096,
        initializer_range=0.02,
    )
    vision = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
    }
    config.vision_config.update(vision | {"patch_size": 14, "initializer_range": 0.02})
    processor.patch_size = 14
    return processor, config


# The full size, and one that a CPU runs in seconds.
SHAPES = {"qwen": (qwen, lambda: tiny.qwen(2)), "llava": (llava, tiny.llava)}


def build(shape, small, device, cache):
    processor, config = SHAPES[shape][small]()
    torch.manual_seed(0)
    with device:
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.eval().requires_grad_(False)
    # A random model that stopped would make replies of unequal cost.
    model.lm_head.weight[processor.tokenizer.all_special_ids] = 0
    quantised = bool(find_spec("bitsandbytes"))
    settings = ModelSettings(name="random", quantization="nf4" if quantised else "none")
    source = Source(settings, "random", "random", {}, spec=FAMILIES[config.model_type])
    if quantised:
        quantise(model, source.family, device)
    return LocalModel(model, processor, source, {}, cache, compute_dtype(settings, device))


def quantise(model, family, device):
    from vsx_ray.models.loading import import_bitsandbytes

    import_bitsandbytes()
    from bitsandbytes.nn import Linear4bit, Params4bit

    for name in list(family.language_layers(model)):
        layer = model.get_submodule(name)
        packed = Linear4bit(
            layer.in_features, layer.out_features, False, torch.bfloat16, quant_type="nf4", device="meta"
        )
        packed.weight = Params4bit(
            layer.weight.data, requires_grad=False, quant_type="nf4", module=packed
        ).to(device)
        packed.bias, packed.support_avx512bf16_for_cpu = layer.bias, False
        model.set_submodule(name, packed.eval())
    model.is_loaded_in_4bit = True


def make_examples(folder, images):
    """Six questions of about 15 tokens an image, each with four answers of about 10.

    Lengths vary, so that kernels which are built anew for each shape cost what they would in use.
    """
    random = np.random.default_rng(0)

    def words(count):
        return " ".join(random.choice(WORDS, count + random.integers(-4, 5)))

    examples = []
    for index in range(images):
        file = folder / f"{index}.png"
        Image.fromarray(random.integers(0, 256, (16, 20, 3), dtype=np.uint8)).resize((640, 512)).save(
            file.uri, compress_level=0
        )
        picture = Picture(file, Display(), str(index))
        rows = [(words(15), words(10), (words(10), words(10), words(10))) for _ in range(6)]
        examples.append(tuple(Question(f"{index}", picture, "thermal", "existence", *row) for row in rows))
    return examples
