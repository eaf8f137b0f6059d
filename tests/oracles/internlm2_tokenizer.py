"""Compares our reading of a real InternLM2 tokenizer.model with sentencepiece's, on each line of some text files.

    python -m tests.oracles.internlm2_tokenizer PATH/TO/tokenizer.model FILE...

It needs this project and sentencepiece==0.2.0. The model is tools/tokenizer_internlm2.model in
github.com/InternLM/InternEvo, or that of any checkpoint.
"""

import random
import sys
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from vsx_ray.models.families.internlm2_tokenizer import read_tokenizer


def main(model, *files):
    theirs, ours = SentencePieceProcessor(model), read_tokenizer(Path(model), {}, starts=False)
    lines = sorted({line for file in files for line in Path(file).read_text().splitlines(keepends=True)})
    chance, pieces = random.Random(0), range(3, theirs.vocab_size())
    mixtures = [theirs.decode(chance.choices(pieces, k=8)) for _ in range(20_000)]
    for kind, texts in (("lines", lines), ("random mixtures of pieces", mixtures)):
        wrong = [text for text in texts if ours.encode(text).ids != theirs.encode(text)]
        print(f"{len(wrong)} of {len(texts)} {kind} differ.", *map(repr, wrong[:5]), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
