"""A tiny random VideoLLaMA2, in the layout that its authors' code loads."""

from transformers.utils import sentencepiece_model_pb2_new as sentencepiece

from tests.ported import seeded
from tests.ported.seeded import linear, norm

CASES = seeded.CASES
WIDTH, SIDE, PATCH = 64, 32, 8
TOWER = seeded.TOWER | {"model_type": "clip_vision_model", "image_size": SIDE, "patch_size": PATCH}
# The real template was not to be had. Both the authors' code and ours take whichever the checkpoint has.
TEMPLATE = (
    "{{ bos_token }}[INST] {{ messages[0].content }}\n\n{{ messages[1].content }} [/INST]"
    "{% for turn in messages[2:] %}{% if turn.role == 'user' %}[INST] {{ turn.content }} [/INST]"
    "{% else %} {{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


def tokenizer():
    """Set up as Mistral's is, with runs of spaces that have early ids and the lowest score."""
    model = sentencepiece.ModelProto()
    kind = model.SentencePiece
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.name, model.normalizer_spec.remove_extra_whitespaces = "identity", False
    for piece, own in (("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)):
        model.pieces.add(piece=piece, type=own)
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", type=kind.BYTE)
    model.pieces.add(piece="▁▁", score=-1e9)
    for rank, piece in enumerate([*seeded.word_starts("▁"), "▁", *map(chr, range(33, 127))]):
        model.pieces.add(piece=piece, score=-rank)
    return model


def block_shapes(name, before):
    shapes = linear(f"{name}.se.fc1", before // 4, WIDTH, 1, 1) | linear(
        f"{name}.se.fc2", WIDTH, before // 4, 1, 1
    )
    kernels = {"conv1": (before, 1, 1), "conv2": (1, 3, 3), "conv3": (WIDTH, 1, 1)}
    for part, kernel in (kernels | ({} if before == WIDTH else {"downsample": (before, 1, 1)})).items():
        shapes |= linear(f"{name}.{part}.conv", WIDTH, *kernel, bias=False) | norm(f"{name}.{part}.bn", WIDTH)
    return shapes


def save(folder, legacy=True):
    words, tower = tokenizer(), TOWER["hidden_size"]
    config = seeded.LANGUAGE | {
        "model_type": "videollama2_mistral",
        "hidden_size": WIDTH,
        "vocab_size": len(words.pieces),
        "bos_token_id": 1,
        "eos_token_id": 2,
        "rope_theta": 1e6,
        "sliding_window": None,
        "num_frames": 8,
        "image_aspect_ratio": "pad",
        "mm_hidden_size": tower,
        "mm_projector_type": "stc_connector",
        "mm_vision_select_layer": -2,
        "mm_vision_tower": "openai/clip-vit-large-patch14-336",
        # The real checkpoint has no such key; without it, the tower would have its full size.
        "vision_config": TOWER,
    }
    clip, connector = "model.vision_tower.vision_tower.vision_model.", "model.mm_projector."
    shapes = (
        seeded.language_shapes("", config) | seeded.tower_shapes(clip) | norm(f"{clip}pre_layrnorm", tower)
    )
    shapes |= linear(f"{clip}embeddings.patch_embedding", tower, 3, PATCH, PATCH, bias=False)
    shapes |= linear(f"{clip}embeddings.position_embedding", (SIDE // PATCH) ** 2 + 1, tower, bias=False)
    shapes |= {f"{clip}embeddings.class_embedding": (tower,)}
    shapes |= linear(f"{connector}sampler.0", WIDTH, WIDTH, 2, 2, 2)
    shapes |= linear(f"{connector}readout.0", WIDTH, WIDTH) | linear(f"{connector}readout.2", WIDTH, WIDTH)
    for name in (f"s{stage}.b{block}" for stage in (1, 2) for block in (1, 2, 3, 4)):
        shapes |= block_shapes(connector + name, tower if name == "s1.b1" else WIDTH)
    seeded.write(
        folder,
        shapes,
        unlikely=range(3, 3 + 256),  # tokenizers differ in how they decode bytes that are not UTF-8
        config=config,
        tokenizer_config={
            "tokenizer_class": "LlamaTokenizer",
            "legacy": legacy,
            "chat_template": TEMPLATE,
            "clean_up_tokenization_spaces": False,
        },
    )
    (folder / "tokenizer.model").write_bytes(words.SerializeToString())
