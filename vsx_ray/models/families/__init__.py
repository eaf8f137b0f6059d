"""The model families, by the `model_type` in config.json. A new one is a file here and a line below.

Planning chooses a family without loading torch, so each is named here and imported when it is first used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vsx_ray.config.plugins import Registry
from vsx_ray.errors import VsxError
from vsx_ray.identity import family_code
from vsx_ray.models.architecture import Architecture
from vsx_ray.models.families import internvl2_config, sizes

if TYPE_CHECKING:
    from vsx_ray.models.families.base import Family

ReadArchitecture = Callable[[dict[str, Any]], Architecture]


@dataclass(frozen=True)
class FamilySpec:
    # A plugin's class, or `module.Class` within this package.
    family: str | type[Family]
    # The dimensions that memory is planned for, from config.json or from the loaded model's config.
    architecture: ReadArchitecture = Architecture.of
    # Joins the identity of all that the model gives. For a plugin's family it is a hash of the code. One of
    # ours raises it when its prompts change, as they do when a model that had none gets a family.
    revision: str | None = None

    def load(self) -> type[Family]:
        if not isinstance(self.family, str):
            return self.family
        module, name = self.family.split(".")
        return resolve_name(f"{__name__}.{module}:{name}")


_SIGLIP = (27, 1152, 4304)
_GEMMA_TEXT = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "vocab_size": 262208,
    "tie_word_embeddings": True,
}
_gemma = partial(Architecture.of, tower=_SIGLIP, text_defaults=_GEMMA_TEXT)
_siglip = partial(Architecture.of, tower=_SIGLIP)
_SMOLVLM = FamilySpec("smolvlm.SmolVLM", partial(Architecture.of, tower=(12, 1152, 3072)))
# For any other model that transformers loads.
GENERIC = FamilySpec("base.Family")
FAMILIES = Registry(
    "model family",
    {
        "blip-2": FamilySpec("blip2.Blip2", partial(Architecture.of, tower=(39, 1408, 6144))),
        "gemma3": FamilySpec("gemma3.Gemma3", partial(_gemma, patches_per_token=16)),
        "gemma4": FamilySpec("gemma4.Gemma4", partial(_gemma, patches_per_token=9, gated_tower=True), "1"),
        "idefics3": _SMOLVLM,
        "internvl": FamilySpec("internvl.InternVL"),
        "internvl_chat": FamilySpec("internvl2.InternVL2", internvl2_config.architecture),
        "llava": FamilySpec("llava.Llava"),
        "llava_onevision": FamilySpec("llava_onevision.LlavaOnevision", _siglip, "1"),
        "minicpmv": FamilySpec("minicpm.MiniCPM", sizes.minicpm),
        "phantom": FamilySpec("phantom.Phantom", partial(internvl2_config.architecture, attention_factor=2)),
        "qwen2_5_vl": FamilySpec(
            "qwen2_vl.Qwen2VL", partial(Architecture.of, tower=(32, 1280, 3420), gated_tower=True)
        ),
        "qwen2_vl": FamilySpec("qwen2_vl.Qwen2VL", partial(Architecture.of, tower=(32, 1280, 5120))),
        "qwen3_5": FamilySpec("qwen3_5.Qwen35", _siglip, "1"),
        "qwen3_vl": FamilySpec("qwen3_vl.Qwen3VL", _siglip),
        "smolvlm": _SMOLVLM,
        "videollama2_mistral": FamilySpec("videollama2.VideoLlama2", sizes.videollama2),
    },
)


def register_family(
    model_type: str, family: "type[Family]", architecture: ReadArchitecture = Architecture.of
) -> None:
    """Use `family` for checkpoints whose config.json has this `model_type`."""
    from vsx_ray.models.families.base import Family

    if not (isinstance(family, type) and issubclass(family, Family)):
        raise VsxError(f"The family for {model_type} must be a subclass of api.Family, not {family!r}.")
    FAMILIES.register(model_type, FamilySpec(family, architecture, family_code(family)))


def spec_of(config: dict[str, Any]) -> FamilySpec:
    return FAMILIES.get(str(config.get("model_type")), GENERIC)
