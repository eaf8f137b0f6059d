"""Random models of each family, with a tokenizer made here, so that tests need no download."""

import json
from importlib import import_module
from importlib.resources import files

import numpy as np
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

WORDS = """What is the warmest nearest densest thing in this image here? How many people are there? Where is it?
A dog by the door. Two chairs and a low table. One. Two. Three. None. On the left right. Answer: A B C D
User Assistant user assistant Question options letter from given choices directly with of they their"""
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    # Wider than the default, so that attention, and with it position, visibly moves the logits.
    "initializer_range": 0.15,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.15,
}
CHATML = {"start": "<|im_start|>", "end": "<|im_end|>"}
WINDOWED = ["sliding_attention", "full_attention"]
SQUARE = {"height": 32, "width": 32}


def tokenizer(extra=(), starts=False, start="<s>", end="<end>", breaks=False, **named):
    """With `breaks`, a run of line breaks is one token, as it is for Gemma."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials = ["<pad>", start, end, *named.values(), *extra]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=512, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([WORDS] * 3, trainer)
    if breaks:
        core.add_tokens(["\n\n", "\n\n\n"])
    if starts:
        core.post_processor = processors.TemplateProcessing(single=f"{start} $A", special_tokens=[(start, 1)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        bos_token=start,
        eos_token=end,
        extra_special_tokens=named,
    )


def template(image, role="<s>{{ m.role }}\n", ending="<end>\n", reply="<s>assistant\n"):
    content = (
        "{% for c in m.content %}{% if c.type == 'image' %}"
        + image
        + "{% else %}{{ c.text }}{% endif %}{% endfor %}"
    )
    turns = "{% for m in messages %}" + role + content + "{{ " + json.dumps(ending) + " }}{% endfor %}"
    return turns + "{% if add_generation_prompt %}{{ " + json.dumps(reply) + " }}{% endif %}"


def published(name):
    """A model's own chat template, from the collection that TRL installs."""
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()


def pictures_first(role, image, words, ending, reply):
    """The shape of LLaVA's templates, which move every picture before the text. Each argument is an expression."""
    each = "{%% for c in m.content if c.type == '%s' %%}{{ %s }}{%% endfor %%}"
    turn = f"{{{{ {role} }}}}{each % ('image', image)}{each % ('text', words)}{{{{ {ending} }}}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{{{{ {reply} if add_generation_prompt else '' }}}}"


def text(words, **settings):
    ids = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return TEXT | ids | settings


def smolvlm(version):
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    words = tokenizer(
        tiles,
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
        video_token="<video>",
    )
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    chat = template("<image>", role="{{ m.role | capitalize }}: ", reply="Assistant:")
    shared = {"tokenizer": words, "image_seq_len": 4, "chat_template": chat}
    if version == 1:
        kind, processor = (
            tf.Idefics3Config,
            tf.Idefics3Processor(tf.Idefics3ImageProcessor(**sizes), **shared),
        )
    else:
        videos = tf.SmolVLMVideoProcessor()
        processor = tf.SmolVLMProcessor(tf.SmolVLMImageProcessor(**sizes), video_processor=videos, **shared)
        kind = tf.SmolVLMConfig
    language = text(words, model_type="llama")
    return processor, kind(
        vision_config=VISION, text_config=language, image_token_id=words.image_token_id, pad_token_id=0
    )


def qwen(version, language=None, vision=None, patch=4, max_pixels=48 * 48, chat=None):
    """Without `chat`, it has a short template, which keeps quick the many tests that need any model at all."""
    words = tokenizer(
        **(CHATML if chat else {}),
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        vision_start_token="<|vision_start|>",
        vision_end_token="<|vision_end|>",
    )
    images = tf.Qwen2VLImageProcessor(patch_size=patch, min_pixels=16 * patch**2, max_pixels=max_pixels)
    chat = published(chat) if chat else template("<|vision_start|><|image_pad|><|vision_end|>")
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    tower = {"depth": 2, "num_heads": 2, "patch_size": patch, "initializer_range": 0.15}
    wider = {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64}
    kind, config, videos, tower = {
        2: (
            tf.Qwen2VLProcessor,
            tf.Qwen2VLConfig,
            tf.Qwen2VLVideoProcessor,
            tower | {"embed_dim": 32, "hidden_size": 64},
        ),
        2.5: (
            tf.Qwen2_5_VLProcessor,
            tf.Qwen2_5_VLConfig,
            tf.Qwen2VLVideoProcessor,
            tower | wider | {"window_size": 16, "fullatt_block_indexes": [1]},
        ),
        3: (
            tf.Qwen3VLProcessor,
            tf.Qwen3VLConfig,
            tf.Qwen3VLVideoProcessor,
            tower | wider | {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64},
        ),
        3.5: (
            tf.Qwen3VLProcessor,
            tf.Qwen3_5Config,
            tf.Qwen3VLVideoProcessor,
            tower | wider | {"num_position_embeddings": 64},
        ),
    }[version]
    ids = {
        f"{name}_token_id": getattr(words, f"{name}_token_id")
        for name in ("image", "video", "vision_start", "vision_end")
    }
    language = (
        text(words, rope_parameters=rope) | ({"head_dim": 16} if version >= 3 else {}) | (language or {})
    )
    processor = kind(images, words, videos(), chat_template=chat)
    return processor, config(vision_config=tower | (vision or {}), text_config=language, **ids)


def qwen3_5():
    linear = {f"linear_{name}_head_dim": 16 for name in ("key", "value")}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "partial_rotary_factor": 1.0}
    return qwen(3.5, linear | {"layer_types": ["linear_attention", "full_attention"]}, chat="qwen3_5_think")


def internvl():
    words = tokenizer(
        **CHATML,
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    images = tf.GotOcr2ImageProcessor(size=SQUARE, max_patches=3)
    processor = tf.InternVLProcessor(
        images,
        words,
        tf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=template(
            "<IMG_CONTEXT>\n", "<|im_start|>{{ m.role }}\n", "<|im_end|>\n", "<|im_start|>assistant\n"
        ),
    )
    language = text(words, model_type="qwen2")
    return processor, tf.InternVLConfig(
        vision_config=VISION,
        text_config=language,
        image_token_id=words.context_image_token_id,
        image_seq_length=4,
    )


def llava(side=32, **language):
    words = tokenizer(starts=True, image_token="<image>")
    processor = tf.LlavaProcessor(
        tf.CLIPImageProcessor(size={"shortest_edge": side}, crop_size={"height": side, "width": side}),
        words,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        # As in LLaVA-1.5, a turn ends in a space and no token.
        chat_template=pictures_first(
            "m.role.upper() ~ ': '", "'<image>\n'", "c.text ~ ' '", "''", "'ASSISTANT:'"
        ),
    )
    return processor, tf.LlavaConfig(
        vision_config=VISION | {"model_type": "clip_vision_model", "image_size": side},
        text_config=text(words, **{"model_type": "llama"} | language),
        image_token_index=words.image_token_id,
    )


def llava_onevision():
    words, grids = (
        tokenizer(**CHATML, image_token="<image>", video_token="<video>"),
        [[32, 32], [32, 64], [64, 32]],
    )
    processor = tf.LlavaOnevisionProcessor(
        tf.LlavaOnevisionImageProcessor(size=SQUARE, image_grid_pinpoints=grids),
        words,
        tf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=pictures_first(
            "'<|im_start|>' ~ m.role ~ ' '",
            "'<image>'",
            "'\n' ~ c.text",
            "'<|im_end|>'",
            "'<|im_start|>assistant\n'",
        ),
    )
    return processor, tf.LlavaOnevisionConfig(
        vision_config=VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=text(words, model_type="qwen2"),
        image_token_index=words.image_token_id,
        video_token_index=words.video_token_id,
        image_grid_pinpoints=grids,
    )


def blip2():
    words = tokenizer(["<image>"], starts=True)
    processor = tf.Blip2Processor(tf.BlipImageProcessor(size=SQUARE), words, num_query_tokens=4)
    qformer = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return processor, tf.Blip2Config(
        vision_config=VISION,
        qformer_config=qformer | {"encoder_hidden_size": 32, "initializer_range": 0.15},
        text_config=text(
            words, model_type="opt", num_key_value_heads=4, ffn_dim=128, word_embed_proj_dim=64, init_std=0.15
        ),
        num_query_tokens=4,
        image_token_index=words.convert_tokens_to_ids("<image>"),
        initializer_range=0.15,
    )


def gemma3(window=16):
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    words = tokenizer(["<start_of_turn>"], True, "<bos>", "<end_of_turn>", breaks=True, **marks)
    processor = tf.Gemma3Processor(
        tf.Gemma3ImageProcessor(size=SQUARE), words, chat_template=published("gemma3"), image_seq_length=4
    )
    language = text(words, head_dim=16, query_pre_attn_scalar=12, sliding_window=window, layer_types=WINDOWED)
    return processor, tf.Gemma3Config(
        vision_config=VISION | {"vision_use_head": False},
        text_config=language,
        mm_tokens_per_image=4,
        boi_token_index=words.boi_token_id,
        eoi_token_index=words.eoi_token_id,
        image_token_index=words.image_token_id,
    )


def gemma4():
    """With all that any of its sizes has: inputs for each layer, shared keys, capped logits and an audio encoder."""
    marks = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    marks |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    words = tokenizer(
        ["<|turn>", "<|channel>", "<channel|>", "<|video|>"], False, "<bos>", "<turn|>", **marks
    )
    processor = tf.Gemma4Processor(
        tf.Gemma4AudioFeatureExtractor(),
        tf.Gemma4ImageProcessor(patch_size=2, pooling_kernel_size=2, max_soft_tokens=70),
        words,
        tf.Gemma4VideoProcessor(),
        chat_template=published("gemma4_v10"),
    )
    language = text(
        words, num_hidden_layers=4, layer_types=WINDOWED * 2, num_kv_shared_layers=2, sliding_window=16
    )
    language |= {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 5.0}
    language |= {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": len(words)}
    tower = {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 2, "pooling_kernel_size": 2}
    audio = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 32}
    return processor, tf.Gemma4Config(
        text_config=language | {"use_bidirectional_attention": "vision"},
        vision_config=VISION | tower | {"position_embedding_size": 128},
        audio_config=audio,
        **{
            f"{name}_token_id": words.convert_tokens_to_ids(f"<|{name}|>")
            for name in ("image", "audio", "video")
        },
    )


NATIVE = {
    "smolvlm": lambda: smolvlm(1),
    "smolvlm2": lambda: smolvlm(2),
    "qwen2-vl": lambda **shape: qwen(2, **shape),
    "qwen2.5-vl": lambda: qwen(2.5, chat="qwen2_5_vl"),
    "qwen3-vl": lambda: qwen(3, chat="qwen3_vl"),
    "internvl": internvl,
    "llava": llava,
    "llava-onevision": llava_onevision,
    "blip2": blip2,
    "gemma3": gemma3,
}
PLAIN = {
    "gemma4": gemma4,
    "qwen3.5": qwen3_5,
    "llava-windowed": lambda: llava(model_type="mistral", sliding_window=16),
}
# Checkpoints in their authors' own layout, each written by the `save(folder)` of the module that is named.
PORTED = {
    "internvl2": "tests.ported.internvl2",
    "phantom": "tests.ported.phantom",
    "minicpm": "tests.ported.minicpm",
    "videollama2": "tests.ported.videollama2",
}
FAST = [*NATIVE, *PORTED]
ONE_PICTURE = {"blip2"}


def save(name, folder, **shape):
    if name in PORTED:
        import_module(PORTED[name]).save(folder, **shape)
        return folder
    processor, config = (NATIVE | PLAIN)[name](**shape)
    torch.manual_seed(0)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if weight.ndim > 1 and not weight.any():  # a zero projector would hide the picture
            torch.nn.init.normal_(weight, std=0.15)
    model.generation_config.eos_token_id, model.generation_config.pad_token_id = 2, 0
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


QUESTIONS = [
    ("existence", "What is in this image?", ["A dog by the door.", "Two chairs.", "A low table.", "People."]),
    ("counting", "How many people are there?", ["One.", "Two.", "Three.", "None."]),
    ("contextual", "Where is the warmest thing?", ["On the left.", "On the right.", "By the door.", "Here."]),
]


def write_questions(file, images, seed=0, sensors=("thermal", "depth")):
    """Images of mixed sizes, with one to three questions each."""
    random = np.random.default_rng(seed)
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(images):
        name = f"{file.stem}-{index}.png"
        blocks = random.integers(0, 256, (4, 4, 3), dtype=np.uint8)
        Image.fromarray(blocks).resize([(64, 40), (40, 40), (32, 72)][index % 3]).save(file.parent / name)
        for task, question, answers in QUESTIONS[: 1 + index % 3]:
            answer, *negatives = random.permutation(answers).tolist()
            sensor = sensors[index % len(sensors)]
            row = {"id": f"{file.stem}-{len(rows)}", "image": name, "sensor": sensor, "task": task}
            rows.append(row | {"question": question, "answer": answer, "negatives": negatives})
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file
