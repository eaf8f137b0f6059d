"""What InternVL2 and Phantom are asked, by their authors' code and by ours, and how the results are noted."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from tests.ported import internvl2, phantom

VALUES = Path(__file__).with_name("internvl2.json")
REAL_TILES = {"side": 448, "patch": 14}
CHECKPOINTS = {
    "internvl2": lambda folder: internvl2.save(folder, **REAL_TILES),
    "internvl2.5-large-tower": lambda folder: internvl2.save(folder, "internvl2_5", large=True),
    "internvl2-qwen2": lambda folder: internvl2.save(folder, "Hermes-2", qwen=True),
    "phantom": lambda folder: phantom.save(folder, **REAL_TILES),
}
# Each picture's width and height, and its question.
QUESTIONS = [((90, 44), "What is the warmest thing here?"), ((37, 40), "How many people are there?\nA. One")]
SIZES = list(itertools.product((20, 240, 480, 512, 640, 1024, 1920), repeat=2))
TEXTS = [
    " Two  chairs .",
    "\ta\0b\n\n   there",
    "——— [UNUSED_TOKEN_0]it 's",
    "人工智能, 37 °C 🔥",
    "</img> the",
]
NEW_TOKENS = 12


def picture(size):
    return Image.fromarray(np.random.RandomState(0).randint(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def note(ids, pixels, logits):
    """`logits` are [tokens, vocabulary]. Pixels are noted in steps of 1e-3; a grey level is 17 of those."""
    steps = np.round(pixels.double().numpy() * 1000).astype(np.int16)
    runs = [(token, len(list(same))) for token, same in itertools.groupby(ids.tolist())]
    return {
        "ids": " ".join(f"{token}x{count}" if count > 1 else str(token) for token, count in runs),
        "pixels": f"{list(steps.shape)} {hashlib.sha256(steps.tobytes()).hexdigest()}",
        "logits": [round(one, 6) for one in logits[[0, len(ids) // 2, -1], ::16].flatten().tolist()],
    }
