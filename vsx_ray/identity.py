"""Every hash that names a stored thing. One rule: a stored thing is keyed by all that determines it.

Users' outputs are found by these names, so a name must not change unless what it names does. A new setting
therefore joins a key only when it differs from the behaviour that came before it.

Devices and library versions move results by rounding alone. Adapters and replies record them and are not keyed
by them. Caches are, since they cost little to make again.
"""

import hashlib
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.train import TrainSettings
from vsx_ray.source_code import code_of
from vsx_ray.storage import digest, identity

if TYPE_CHECKING:
    from PIL.Image import Image

    from vsx_ray.config.cells import Recipe
    from vsx_ray.config.endpoint import Endpoint
    from vsx_ray.config.sensors import Display

# Raise one when a change to the code changes what training gives, or what a model replies.
TRAINING_VERSION = 1
REPLY_VERSION = 1
# Raise it when a reply may be read as another answer. Benchmarks are graded afresh in every run, but a
# validation's accuracy is stored, and has chosen an adapter.
READING_VERSION = 2

# Training settings that version 0.2.0 lacked. Each one's default is what that version did.
_ADDED_SINCE_RELEASE = ("lora_dropout", "format", "sft_weight", "vision_lr", "lora_tokens", "init_adapter")

_MODEL_CODE = Path(__file__).with_name("models")


# What the keys read of records that are defined in the layers above.


class _Picture(Protocol):
    @property
    def key(self) -> str: ...


class _Message(Protocol):
    @property
    def role(self) -> str: ...
    @property
    def text(self) -> str: ...


class _Prompt(Protocol):
    @property
    def parts(self) -> Sequence[str | _Picture | _Message]: ...


class _Request(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def prompt(self) -> _Prompt: ...
    @property
    def max_new_tokens(self) -> int: ...
    @property
    def candidates(self) -> Sequence[str]: ...
    @property
    def whole_answers(self) -> bool: ...


class _Source(Protocol):
    @property
    def settings(self) -> ModelSettings: ...
    @property
    def revision(self) -> str: ...
    @property
    def remote_code(self) -> Mapping[str, str] | None: ...
    @property
    def family_revision(self) -> str | None: ...


# Pictures


def pixel_key(image: Image) -> str:
    """Equal keys mean that a model sees the same picture."""
    return digest(b"%dx%d " % image.size + image.tobytes())


def pixel_memo_key(reader_version: int, file_hash: str, display: Display) -> str:
    """Names what was learnt by decoding a file under a display rule."""
    from PIL import __version__ as pillow_version

    return identity([reader_version, pillow_version, file_hash, display.model_dump()])


def pixel_memo_file_key(facts: Mapping[str, Any]) -> str:
    """By content, so that no run overwrites what another learnt."""
    return identity(facts)


def synthetic_key(generator_version: int, options: Mapping[str, Any]) -> str:
    return identity([generator_version, options])[:12]


# Models


def files_key(hashes: Mapping[str, str]) -> str:
    """A model folder's revision or an adapter's weights, from each file's SHA-256 by relative path."""
    return identity(hashes)


def file_memo_key(stamps: Sequence[Any]) -> str:
    """Names the hashes of some files for as long as none of them is written to."""
    return identity(stamps)


def family_code(family: type) -> str:
    """A hash of what a plugin's family sets and overrides, with the files that define its methods."""
    members = [
        (
            name,
            getattr(member, "__func__", None)
            or getattr(member, "fget", None)
            or getattr(member, "func", member),
        )
        for base in family.__mro__[:-1]
        if not base.__module__.startswith("vsx_ray.")
        for name, member in vars(base).items()
        if name == "__init__" or not name.startswith("__")
    ]
    ours = [base.__qualname__ for base in family.__mro__ if base.__module__.startswith("vsx_ray.")]
    return identity(sorted(map(digest, code_of([ours, members]).pieces)))


def model_content(source: _Source) -> dict[str, Any]:
    """What of a model determines its outputs."""
    settings = source.settings
    system = {"system_prompt": settings.system_prompt} if settings.system_prompt else {}
    if settings.endpoint:
        revision = {"revision": settings.revision} if settings.revision else {}
        return {"name": settings.name, "endpoint": settings.endpoint.identity(), **revision, **system}
    return {
        **system,
        "revision": source.revision,
        **settings.model_dump(include={"quantization", "processor", "fast_path"}),
        "dtype": settings.weight_dtype,
        **({} if source.remote_code is None else {"remote_code": source.remote_code}),
        **({"family": source.family_revision} if source.family_revision else {}),
    }


def model_key(source: _Source, weights: str | None = None) -> str:
    """Names the folder of a model's replies. `weights` is the `files_key` of its adapter."""
    return identity([model_content(source), weights] if weights else model_content(source))


def features_key(source: _Source, family: type, arithmetic: str) -> str:
    """`arithmetic` names the device and the type that it computes in. The vision side is never quantised."""
    # A family's base classes, and the modules that prepare a picture for it.
    files = [getattr(sys.modules.get(one.__module__), "__file__", None) for one in family.__mro__]
    names = ("attention", "chat", "encoder", "features", "loading", "onednn", "precision")
    files += [_MODEL_CODE / f"{name}.py" for name in names]
    files += sorted(_MODEL_CODE.glob("families/*.py"))
    code = [digest(Path(file).read_bytes()) for file in files if file]
    libraries = [version(name) for name in ("torch", "torchvision", "transformers", "pillow")]
    model = [source.revision, source.remote_code, source.settings.weight_dtype, source.settings.processor]
    return identity([model, family.__qualname__, source.family_revision, code, libraries, arithmetic])


def verdict_key(source: _Source, family: type, arithmetic: str) -> str:
    """The probe compares two ways through all our model code, on weights that may be quantised."""
    code = [digest(file.read_bytes()) for file in sorted(_MODEL_CODE.glob("*.py"))]
    return identity([features_key(source, family, arithmetic), source.settings.quantization, code])


# Training


def objective_code(preference: Any) -> str:
    """A hash of a loss's code, through any decorators, partials and callable objects around it.

    Version 0.2.0 hashed a function's own file alone. That hash comes first, and all the rest after a plus.
    """
    pieces, only_file = code_of(preference)
    whole = identity(sorted(map(digest, pieces)))
    if only_file is None:
        return whole
    return hashlib.sha256(only_file).hexdigest() + (f"+{whole}" if len(pieces) > 1 else "")


def data_key(examples: Iterable[Iterable[Sequence[str]]]) -> str:
    """`examples` holds, for each image, the content of each of its questions."""
    return identity([list(example) for example in examples])


def lettered_key(data: str, order: str, instruction: str) -> str:
    """Stands for a `data_key` under `train.format: choices`, with what else its prompts are made of."""
    return data_key([[[data, order, instruction]]])


def training_keys(
    source: _Source, recipe: Recipe, data: str, full_steps: int, validation: Any
) -> tuple[str, str]:
    """A training's key, and the one that it had in version 0.2.0, which differs only for some plugins.

    `full_steps` is what the epochs come to. `validation` is its content and its steps, or None.
    """
    train, settings = recipe.train, recipe.settings()
    settings["lr"], settings["vision_lr"] = train.learning_rates()
    # What these decide is already in the arguments, or does not change the result.
    idle = {"data", "n", "validation", "validate_every", "deepspeed"}
    idle |= {key for key in _ADDED_SINCE_RELEASE if settings[key] == TrainSettings.model_fields[key].default}
    if not train.max_steps or train.max_steps >= full_steps:
        idle.add("max_steps")
    if validation is None or not (train.patience or train.keep == "best"):
        idle |= {"validation_metric", "patience", "keep"}
    kept = {key: value for key, value in settings.items() if key not in idle}

    def key(code: str, *more: Any) -> str:
        return identity([TRAINING_VERSION, model_content(source), kept, code, data, *more])

    code = recipe.objective.revision
    if validation is not None:
        return key(code, validation), key(code, validation)
    return key(code), key(re.sub(r"\+[0-9a-f]{32}$", "", code))


def exchange_key(prompt: _Prompt, answers: Sequence[str]) -> str:
    """Names one question's reference log-probs within their file."""
    return identity([_prompt_content(prompt), list(answers)])


def reference_key(
    source: _Source, arithmetic: str, passes: Sequence[Sequence[str]], adapter: str | None = None
) -> str:
    """`passes` holds the `exchange_key`s of each pass, since rounding depends on what shares a pass.

    `adapter` is the `files_key` of the one that training continues from, which is then the reference.
    """
    return identity([TRAINING_VERSION, model_content(source), arithmetic, passes, *filter(None, [adapter])])


# Requests and replies


def part_content(part: str | _Picture | _Message) -> Any:
    if isinstance(part, str):
        return part
    return {"picture": part.key} if hasattr(part, "key") else {part.role: part.text}


def _prompt_content(prompt: _Prompt) -> list[Any]:
    return list(map(part_content, prompt.parts))


def _request_content(request: _Request) -> dict[str, Any]:
    return {
        "parts": _prompt_content(request.prompt),
        "max_new_tokens": request.max_new_tokens,
        "candidates": list(request.candidates),
        "whole_answers": request.whole_answers,
    }


def request_key(request: _Request) -> str:
    """Requests with one key get one reply from a model, whatever their ids."""
    return identity([REPLY_VERSION, _request_content(request)])


def shard_key(request_keys: Sequence[str]) -> str:
    return identity(request_keys)


def labelled_requests_key(requests: Sequence[_Request]) -> str:
    """Requests with their ids. Version 0.2.0 named each file of replies by this."""
    return identity([REPLY_VERSION, [{"id": one.id, **_request_content(one)} for one in requests]])


def served_reply_key(
    name: str, revision: str | None, endpoint: Endpoint, prompt: _Prompt, max_new_tokens: int
) -> str:
    # `accept_empty` decides what is done with a reply, and not what the server sends.
    settings = endpoint.identity() | {"accept_empty": None}
    parts = [name, settings, _prompt_content(prompt), max_new_tokens]
    return identity([*parts, revision] if revision else parts)


def writer_keys(source: _Source, max_new_tokens: int, picture: _Picture, text: str) -> tuple[str, str]:
    """The key of a question writer's reply, and the one that version 0.2.0 kept it under."""
    settings, content, request = source.settings, model_content(source), [max_new_tokens, picture.key, text]
    earlier = content.get("endpoint") or {
        **{key: content[key] for key in ("quantization", "dtype", "processor")},
        "revision": settings.revision,
    }
    return identity([content, *request]), identity([settings.name, earlier, *request])


# Built questions and their reviews


def question_key(picture: _Picture, question: str, answer: str, negatives: Iterable[str]) -> str:
    """In a built row's id, so that files of several builds can be joined and an id never changes its meaning."""
    return identity([picture.key, question, answer, sorted(negatives)])[:12]


def review_key(picture: _Picture, texts: Sequence[str], negatives: Iterable[str]) -> str:
    """What a reviewer's verdict is about. `texts` are the sensor, task, question and answer."""
    return identity([picture.key, *texts, sorted(negatives)])


def quiz_key(name: str, prompt: str, answers: Sequence[str], pictures: Iterable[_Picture]) -> str:
    """What a person's answer in a quiz is to."""
    return identity([name, prompt, answers, [picture.key for picture in pictures]])


# Cells and MLflow's runs


def evaluation_key(groups: Iterable[Sequence[_Request]]) -> str:
    """All that one pass over a benchmark asks."""
    return identity([labelled_requests_key(group) for group in groups])


def graded_key(evaluation: str, labels: Iterable[tuple[str, str, str, str]]) -> str:
    """Adds each item's id, sensor, task and answer, which change a score but not what the model is asked."""
    return identity([evaluation, sorted(labels)])


def cell_key(trained_or_base: str, reading: str, hashes: Mapping[str, str]) -> str:
    """Names a cell's MLflow run, which starts before the adapter has any weights to hash."""
    return identity([trained_or_base, reading, hashes])


def run_key(*names: str | None) -> str:
    """Finds the MLflow run of a sweep, a cell or a trial again, from its names and its own key."""
    return identity(names)


def mlflow_store_key(uri: str) -> str:
    """Names the database on this machine that stands in for one in a bucket."""
    return identity(uri.rstrip("/"))[:12]
