"""What a model is asked under each protocol, and asking it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.item import Item, rotations
from vsx_ray.identity import request_key
from vsx_ray.models.interface import Continuations, Model, Prompt


@dataclass(frozen=True, slots=True)
class Request:
    """A prompt to reply to or, with `candidates`, replies whose likelihood is wanted."""

    id: str
    prompt: Prompt
    max_new_tokens: int = 0
    candidates: tuple[str, ...] = ()
    # Whole answers end the turn and are scored per token. The others are a reply's first words.
    whole_answers: bool = False

    @property
    def continuations(self) -> Continuations:
        return Continuations(self.prompt, self.candidates, self.whole_answers)


class Reply(NamedTuple):
    id: str
    text: str
    # A log-probability for each of the request's candidates.
    scores: list[float]
    # As in `Completion`. Replies are stored as lists, so a new field goes last and has a default.
    cut_off: bool = False
    sampled: bool = False


def requests(benchmark: Benchmark, settings: EvalSettings, blank: Picture | None = None) -> list[Request]:
    """One request for each pass of each question, with one picture's requests side by side.

    With `blank`, that picture takes the place of every other: the blind pass.
    """
    settings = settings.applied_to(benchmark.source)
    return [_request(item, settings, blank) for item in passes(benchmark, settings)]


def answer(model: Model, requests: Sequence[Request]) -> list[Reply]:
    """The model's replies, in order. Equal requests, of which a blind pass has many, are asked once."""
    keys = [request_key(request) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    outputs: dict[str, Reply] = {}
    for limit in dict.fromkeys(request.max_new_tokens for request in requests):
        batch = {key: request for key, request in distinct.items() if request.max_new_tokens == limit}
        if limit:
            texts = model.generate([request.prompt for request in batch.values()], limit)
            for key, one in zip(batch, texts, strict=True):
                outputs[key] = Reply(key, one.text, [], one.cut_off, one.sampled)
        else:
            scores = _scores(model, list(batch.values()))
            outputs |= {key: Reply(key, "", found) for key, found in zip(batch, scores, strict=True)}
    return [outputs[key]._replace(id=request.id) for request, key in zip(requests, keys, strict=True)]


def passes(benchmark: Benchmark, settings: EvalSettings) -> list[Item]:
    """The items that are asked, in an order that does not depend on the file's."""
    items = sorted(
        (
            _with_metric(item, benchmark, settings) if item.kind == "open" else item
            for item in benchmark.items
        ),
        key=lambda item: ([p.key for p in item.pictures], item.unit, len(item.id), item.id),
    )
    if settings.protocol != "generate":
        unfit = [item for item in items if item.kind == "open" and not item.is_free_text]
        _refuse(
            benchmark,
            unfit,
            f"`{settings.protocol}` needs options, and these questions are open",
            "protocol: generate",
        )
    unparsed = [item for item in items if item.kind == "choice" and not item.shows_options]
    if settings.protocol == "text":
        _refuse(
            benchmark,
            unparsed,
            "`text` needs the options, and none were found in these prompts",
            "protocol: letter",
        )
        # No options are shown, so every pass of a question would be the same request.
        return [next(same) for _, same in groupby(items, key=lambda item: item.unit)]
    if not settings.circular:
        return items
    _refuse(
        benchmark,
        unparsed,
        "`circular` moves the options, and none were found in these prompts",
        "circular: false",
    )
    rows = Counter(item.unit for item in items)
    return [one for item in items for one in (rotations(item) if rows[item.unit] == 1 else [item])]


def is_generated(item: Item, settings: EvalSettings) -> bool:
    """Free text has no options to weigh, so it is generated under every protocol."""
    return settings.protocol == "generate" or item.kind == "open"


def _with_metric(item: Item, benchmark: Benchmark, settings: EvalSettings) -> Item:
    """A published layout's own rule gives way only to one that is named for this very benchmark."""
    if not (item.is_free_text or benchmark.source.metric):
        return item
    return replace(item, metric=settings.metric, tolerance=item.tolerance or settings.tolerance)


def likeliest(item: Item, protocol: str, scores: Sequence[float]) -> str | None:
    """The label with the highest likelihood. A tie is no answer, so it cannot favour the right one."""
    weights = _weights(item, protocol, scores)
    best = [label for label, weight in weights.items() if weight == max(weights.values())]
    return best[0] if len(best) == 1 else None


def label_probabilities(item: Item, protocol: str, scores: Sequence[float]) -> dict[str, float]:
    """Each label's share of the likelihoods that `likeliest` compares."""
    weights = _weights(item, protocol, scores)
    return {label: weight / sum(weights.values()) for label, weight in weights.items()}


def _weights(item: Item, protocol: str, scores: Sequence[float]) -> dict[str, float]:
    forms = _forms(item, protocol)
    by_candidate = dict(zip(_candidates(forms), scores, strict=True))
    top = max(scores)
    return {label: sum(math.exp(by_candidate[form] - top) for form in own) for label, own in forms.items()}


def _forms(item: Item, protocol: str) -> dict[str, tuple[str, ...]]:
    """The replies that stand for each label."""
    if protocol == "text":
        return {label: (text,) for label, text in item.choices.items()}
    # Some models open with "Answer:", so that their first token says nothing about their choice.
    return {
        label: tuple(lead + word for word in sorted({label, label.capitalize()}) for lead in ("", "Answer: "))
        for label in item.choices
    }


def _candidates(forms: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({form for own in forms.values() for form in own}))


def _request(item: Item, settings: EvalSettings, blank: Picture | None) -> Request:
    pictures = tuple(blank or picture for picture in item.pictures)
    text = item.question if settings.protocol == "text" else item.prompt
    prompt = Prompt(item.id, item.parts(text, pictures, text_first=settings.order == "text_first"))
    if is_generated(item, settings):
        return Request(item.id, prompt, max_new_tokens=settings.max_new_tokens)
    candidates = _candidates(_forms(item, settings.protocol))
    return Request(item.id, prompt, candidates=candidates, whole_answers=settings.protocol == "text")


def _scores(model: Model, batch: Sequence[Request]) -> list[list[float]]:
    found = model.likelihoods([one.continuations for one in batch])
    scores = [
        [logprob / tokens if request.whole_answers else logprob for logprob, tokens in likelihoods]
        for request, likelihoods in zip(batch, found, strict=True)
    ]
    if broken := [one.id for one, own in zip(batch, scores, strict=True) if any(map(math.isnan, own))]:
        raise VsxError(
            f"The model's likelihoods are not numbers for {some(broken)}. "
            "Training may have diverged, or model.dtype may be too narrow for this model."
        )
    return scores


def _refuse(benchmark: Benchmark, items: Sequence[Item], problem: str, remedy: str) -> None:
    if items:
        raise VsxError(
            f"Benchmark {benchmark.name}: {problem}: {some([item.id for item in items])}. "
            f"Set `{remedy}` under eval.benchmarks.{benchmark.name}."
        )
