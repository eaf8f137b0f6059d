"""A tiny random MiniCPM-Llama3-V 2.5, in the layout of openbmb/MiniCPM-Llama3-V-2_5."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests.ported import seeded
from tests.ported.seeded import linear, norm

# The resampler's heads are always 128 wide.
WIDTH, QUERIES, PATCH, BUCKETS = 256, 4, 4, 70
START, END = "<|begin_of_text|>", "<|end_of_text|>"
SPECIAL = [START, END, "<unk>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
SPECIAL += ["<image>", "</image>", "<slice>", "</slice>"]
# The oracle gives the authors' code the real template; this one has to write the same.
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
    "{{ turn.content | trim }}<|eot_id|>{% endfor %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"
)
# At the real number of patches, the last is a shape whose positions today's transformers rounds otherwise.
CASES = [*seeded.CASES, ([(40, 40), (90, 33)], "Where is it?"), ([(41, 33)], "Where?")]
REAL_SLICES = {"max_slice_nums": 9, "scale_resolution": 448, "patch_size": 14, "image_feature_size": 96}


def tokenizer(adds_start):
    starts = [word for word in seeded.word_starts("Ġ") if word.isalpha()] + ["!!"]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *starts]
    merges = [(word[:-1], word[-1]) for word in starts]
    core = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    if adds_start:
        start = [(START, core.token_to_id(START))]
        core.post_processor = processors.TemplateProcessing(single=f"{START} $A", special_tokens=start)
    return json.loads(core.to_str())


def save(folder, adds_start=True, resolution=48):
    words, tower = tokenizer(adds_start), seeded.TOWER["hidden_size"]
    added = {token["id"]: {"content": token["content"], "special": True} for token in words["added_tokens"]}
    ids = {"vocab_size": max(added) + 1, "bos_token_id": min(added), "eos_token_id": min(added) + 1}
    config = seeded.LANGUAGE | ids
    config |= {
        "model_type": "minicpmv",
        "auto_map": {"AutoConfig": "configuration_minicpm.MiniCPMVConfig"},
        "hidden_size": WIDTH,
        "rope_scaling": None,
        "rope_theta": 500000.0,
        "use_cache": False,
        "query_num": QUERIES,
        "batch_vision_input": True,
        "drop_vision_last_layer": False,
        "vision_config": seeded.TOWER
        | {"model_type": "idefics2", "patch_size": PATCH, "image_size": BUCKETS * PATCH},
    }
    shapes = seeded.language_shapes("llm.", config) | seeded.tower_shapes("vpm.")
    shapes |= linear("vpm.embeddings.patch_embedding", tower, 3, PATCH, PATCH)
    shapes |= linear("vpm.embeddings.position_embedding", BUCKETS**2, tower, bias=False)
    shapes |= linear("resampler.kv_proj", WIDTH, tower, bias=False)
    shapes |= linear("resampler.attn.out_proj", WIDTH, WIDTH)
    shapes |= {"resampler.query": (QUERIES, WIDTH), "resampler.proj": (WIDTH, WIDTH)}
    shapes |= {
        "resampler.attn.in_proj_weight": (3 * WIDTH, WIDTH),
        "resampler.attn.in_proj_bias": (3 * WIDTH,),
    }
    for name in ("q", "kv", "post"):
        shapes |= norm(f"resampler.ln_{name}", WIDTH)
    slices = {"scale_resolution": resolution, "patch_size": PATCH, "image_feature_size": QUERIES}
    named = {"bos_token": START, "eos_token": END, "unk_token": "<unk>", "pad_token": "!"}
    seeded.write(
        folder,
        shapes,
        config=config,
        generation_config={"bos_token_id": ids["bos_token_id"], "eos_token_id": ids["eos_token_id"]},
        preprocessor_config=REAL_SLICES
        | slices
        | {"norm_mean": [0.5] * 3, "norm_std": [0.5] * 3, "version": 2.5},
        tokenizer=words,
        special_tokens_map=named,
        tokenizer_config=named
        | {
            "auto_map": {"AutoTokenizer": ["tokenization_minicpmv_fast.MiniCPMVTokenizerFast", None]},
            "tokenizer_class": "MiniCPMVTokenizerFast",
            "added_tokens_decoder": added,
            "chat_template": TEMPLATE,
            "clean_up_tokenization_spaces": True,
        },
    )
