"""A checkpoint's tokenizer.model, read without the sentencepiece library."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from transformers.tokenization_utils_base import generate_merges
from transformers.utils import sentencepiece_model_pb2_new

from vsx_ray.errors import VsxError


def read_model(file: Path) -> Any:
    try:
        return vars(sentencepiece_model_pb2_new)["ModelProto"].FromString(file.read_bytes())
    except DecodeError:
        raise VsxError(f"model.name: {file} is not a SentencePiece model. Download it again.") from None


def merges_of(pieces: Iterable[Any], vocabulary: dict[str, int]) -> list[tuple[str, str]]:
    """By score, where transformers goes by id: runs of spaces can have the first ids and yet merge last."""
    scores = {piece.piece: piece.score for piece in pieces if piece.type == piece.NORMAL}
    return generate_merges({text: vocabulary[text] for text in scores}, scores)
