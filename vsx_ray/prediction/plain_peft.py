"""A program that loads an adapter with transformers and PEFT alone, and replies as the adapter does here."""

from contextlib import suppress
from pprint import pformat
from typing import Any

from transformers import AutoModelForImageTextToText, GenerationConfig

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture
from vsx_ray.models.chat import Chat
from vsx_ray.models.families.base import Family
from vsx_ray.models.families.internvl import IMAGE_BACKEND, InternVL
from vsx_ray.models.interface import Prompt
from vsx_ray.models.loading import left_unquantised, load_processor, load_skeleton
from vsx_ray.models.source import Source
from vsx_ray.storage import Location

_SLOT = "\ue000question\ue001"


def plain_program(source: Source, text_first: bool, max_new_tokens: int, widened: bool) -> str | None:
    """None for a model that only its family can load. `widened` is for bf16 weights that computed in fp32."""
    if not _loads_plainly(source.family):
        return None
    settings, skeleton = source.settings, load_skeleton(source)
    with suppress(OSError):  # the file is optional
        skeleton.generation_config = GenerationConfig.from_pretrained(
            source.name, revision=source.pretrained["revision"]
        )
    processor, options = load_processor(source)
    family = source.family(skeleton, processor)
    chat, picture = Chat(family, options, None, settings.system_prompt), Picture(Location(""), Display(), "")
    prompt = chat.opening(Prompt("", (_SLOT, picture) if text_first else (picture, _SLOT))).text
    before, _, after = prompt.partition(_SLOT)

    base: dict[str, Any] = {"pretrained_model_name_or_path": source.name}
    base |= {} if source.is_folder else {"revision": source.revision}
    base |= {"trust_remote_code": True} if settings.trust_remote_code else {}
    dtype, computed = f"torch.{settings.weight_dtype}", "float32" if widened else settings.weight_dtype
    lines = [
        "import torch",
        "import transformers",
        "from peft import PeftModel",
        "from PIL import Image, ImageOps",
        "",
        'ADAPTER = "."  # this folder',
        f"BASE = {pformat(base, width=100)}",
        "",
    ]
    arguments = f'**BASE, dtype={dtype}, device_map={{"": device}}'
    if settings.quantization == "nf4":
        arguments += ", quantization_config=nf4"
        lines += [
            "nf4 = transformers.BitsAndBytesConfig(",
            "    load_in_4bit=True,",
            '    bnb_4bit_quant_type="nf4",',
            "    bnb_4bit_use_double_quant=True,",
            f"    bnb_4bit_compute_dtype=torch.{computed},",
            f"    llm_int8_skip_modules={_outside_language(source.family, skeleton)!r},",
            ")",
        ]
    lines += [
        'device = "cuda" if torch.cuda.is_available() else "cpu"',
        f"base = transformers.AutoModelForImageTextToText.from_pretrained(\n    {arguments}\n)",
        *["torch.nn.Module.float(base)  # it was scored in fp32 arithmetic, with these bf16 values"]
        * widened,
        "model = PeftModel.from_pretrained(base, ADAPTER).eval()",
        "processor = transformers.AutoProcessor.from_pretrained(**BASE)",
    ]
    if backend := source.config.get(IMAGE_BACKEND):
        loading = f"transformers.AutoImageProcessor.from_pretrained(**BASE, backend={backend!r})"
        lines.append(f"processor.image_processor = {loading}")
    images = repr(family.arrange([["image"]])).replace("'", "")
    keywords = {"return_tensors": "pt", "add_special_tokens": chat.needs_start(prompt)} | options
    lines += [
        "",
        "",
        "def reply(file, question):",
        '    image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")',
        f"    prompt = {before!r} + question + {after!r}",
        f"    options = {keywords!r}",
        f"    inputs = processor(text=[prompt], images={images}, **options).to(device)",
        "    output = model.generate(",
        "        **inputs,",
        f"        max_new_tokens={max_new_tokens},",
        "        do_sample=False,",
        "        num_beams=1,",
        f"        eos_token_id={chat.stop_tokens!r},",
        f"        repetition_penalty={skeleton.generation_config.repetition_penalty or 1.0!r},",
        "    )",
        '    return processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)',
    ]
    return "\n".join(lines)


def _loads_plainly(family: type[Family]) -> bool:
    own = [base for base in family.__mro__ if base not in (Family, InternVL)]
    loaders = {"load_config", "from_pretrained", "load_processor"}
    return family.model_class is AutoModelForImageTextToText and all(
        loaders.isdisjoint(vars(base)) for base in own
    )


def _outside_language(family: type[Family], skeleton: Any) -> list[str]:
    """The layers that stay unquantised, by the largest modules that hold no others."""
    language = list(family.language_layers(skeleton))

    def shortest(name: str) -> str:
        parts = name.split(".")
        starts = (".".join(parts[:length]) for length in range(1, len(parts)))
        return next((start for start in starts if not any(one.startswith(start) for one in language)), name)

    return list(dict.fromkeys(map(shortest, left_unquantised(family, skeleton))))
