"""InternLM2's tokenizer, from its SentencePiece file. sentencepiece 0.2.2 refuses that file for a null piece."""

from collections.abc import Mapping
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

from vsx_ray.errors import VsxError
from vsx_ray.models.families.sentencepiece_file import merges_of, read_model

# The authors' tokenizer drops the spaces of these when it decodes.
_CLOSED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def read_tokenizer(file: Path, added: Mapping[int, str], starts: bool) -> Tokenizer:
    """`added` tokens replace the pieces with their ids, or follow the last. `starts` puts `<s>` before a text."""
    model = read_model(file)
    trainer, spec = model.trainer_spec, model.normalizer_spec
    rewrites = spec.precompiled_charsmap or spec.add_dummy_prefix or spec.remove_extra_whitespaces
    if trainer.model_type != trainer.BPE or not trainer.byte_fallback or rewrites:
        raise VsxError(
            f"model.name: {file} is not InternLM2's kind of tokenizer, which is the only one read."
        )

    kept = {index: piece for index, piece in enumerate(model.pieces) if index not in added}
    vocabulary = {piece.piece: index for index, piece in kept.items()}
    vocabulary |= {text: index for index, text in added.items()}
    merges = merges_of(kept.values(), vocabulary)
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=trainer.unk_piece, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in added.values()])
    # SentencePiece finds these in the text before it merges anything.
    tokenizer.add_tokens([piece.piece for piece in kept.values() if piece.type == piece.USER_DEFINED])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            *(decoders.Replace(text, text.strip()) for text in _CLOSED_UP),
        ]
    )
    if starts:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", vocabulary["<s>"])]
        )
    return tokenizer
