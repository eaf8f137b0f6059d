"""A tiny random checkpoint in Phantom-7B's original layout."""

from pathlib import Path

from tests.ported import internvl2
from tests.ported.internvl2 import linear


def save(folder, side=32, patch=8):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary, width = internvl2.internlm2_tokenizer(folder), internvl2.WIDTH // internvl2.HEADS
    added = linear("attention.gating_phantom_1", 1, width) | linear("attention.gating_phantom_2", 1, width)
    for kind in ("query", "key", "value"):
        for one in "qkvo":
            added |= linear(f"attention.xattn_{kind}_phantom.linear_{one}", width, width, bias=False)
    shapes = internvl2.vision_shapes(side, patch, False, "vision_proj")
    shapes |= internvl2.language_shapes(False, vocabulary) | internvl2.each_layer(added)
    tensors = internvl2.random_tensors(shapes)
    for name in tensors:
        if "linear_o" in name:
            tensors[name] *= 1e4  # undoes the model's factor of 1e-4, which would hide a missing step
    config = internvl2.settings(vocabulary, side, patch) | {
        "model_type": "phantom",
        "image_token_index": vocabulary - 1,
        "eos_token_id": vocabulary - len(internvl2.MARKERS),
    }
    del config["auto_map"]
    internvl2.write(folder, config, tensors)
