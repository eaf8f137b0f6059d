"""An adapter's model card: README.md, with the front matter that the Hugging Face hub reads."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from vsx_ray.config.keys import within
from vsx_ray.evaluation.item import LETTER_INSTRUCTION
from vsx_ray.models.provenance import Provenance
from vsx_ray.models.source import Source
from vsx_ray.prediction.scorings import Scores, Scoring, scorings_in
from vsx_ray.report.formats import markdown_text
from vsx_ray.report.manifest import CellInfo, Manifest
from vsx_ray.storage import Location, digest

CARD = "README.md"
# A card gets passed around, so it names data by its hash and not by its place.
_PLACES = ("train.data", "train.validation", "train.init_adapter")
_SEAL = re.compile(rb"(.*)<!-- vsx_ray keeps this card current until it is edited\. (\w+) -->\n", re.DOTALL)
# Cells share their base, and working out its program reads the processor.
_programs: dict[tuple[Any, ...], str | None] = {}


def update_card(manifest: Manifest, cell: CellInfo, source: Source, weights: str) -> None:
    """Notes how the sweep scored this cell's adapter. It writes nothing where that is noted already.

    `weights` is any key of the adapter's weights.
    """
    assert cell.adapter
    adapter = Location(cell.adapter)
    file, card = Scores.file(adapter, manifest.name), adapter / CARD
    scores = Scores(weights=weights, scorings=scorings_in(manifest, adapter))
    record = scores.model_dump(mode="json")
    if (file.read_cached_record() == record and card.exists()) or not (made := Provenance.stored(adapter)):
        return
    if not card.exists() or _is_unedited(card.read()):
        others = [one for one in Scores.all_of(adapter, but=file) if one.weights == weights]
        scorings = [scoring for one in (scores, *others) for scoring in one.scorings]
        text = _card(cell, made, source, scorings, manifest.synthetic).encode()
        card.write(
            text + f"<!-- vsx_ray keeps this card current until it is edited. {digest(text)} -->\n".encode()
        )
    file.write_record(record)


def _is_unedited(card: bytes) -> bool:
    found = _SEAL.fullmatch(card)
    return found is not None and digest(found[1]) == found[2].decode()


def _card(
    cell: CellInfo, made: Provenance, source: Source, scorings: Sequence[Scoring], synthetic: bool
) -> str:
    sensors = ", ".join(made.displays) or "sensor"
    # The hub refuses a folder as `base_model`. JSON is YAML too.
    matter: dict[str, Any] = {} if source.is_folder else {"base_model": source.name}
    matter |= {"library_name": "peft", "pipeline_tag": "image-text-to-text"}
    matter["tags"] = ["lora", "vsx_ray", *made.displays]
    base = {
        "Base": source.name,
        "Revision": source.revision,
        "Quantisation": "NF4 with double quantisation, on the language model's layers"
        if made.model.quantization == "nf4"
        else "None",
        "Weights": made.model.weight_dtype,
        "Processor options": json.dumps(made.model.processor) if made.model.processor else None,
        "System prompt": made.model.system_prompt,
        "Training data hash": cell.params.get("data_hash.train"),
        "Training id": cell.params.get("training_id"),
        "Devices": "; ".join(cell.devices) or None,
        "Libraries": "; ".join(f"{name} {version}" for name, version in cell.versions.items()) or None,
    }
    settings = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in cell.params.items()
        if within(key, "train") and value is not None and not any(within(key, one) for one in _PLACES)
    }
    sections = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in matter.items()), "---"]),
        f"# {markdown_text(f'A LoRA adapter for {sensors} images')}",
        f"Trained by vsx\\_ray with the objective {markdown_text(cell.objective)}."
        + " **Its sweep used synthetic data, so these scores say nothing about real images.**" * synthetic,
        _table(["", ""], [row for row in base.items() if row[1] is not None]),
        "## Scores",
        *_scores(scorings),
        "## Use",
        *_use(cell, made, source, scorings),
        "## Training settings",
        _table(["Key", "Value"], settings.items()),
    ]
    return "\n\n".join(sections) + "\n\n"


def _scores(scorings: Sequence[Scoring]) -> list[str]:
    def percent(value: float | None) -> str:
        return "" if value is None else f"{value:.1f}"

    def asked(one: Scoring) -> str:
        reply = [f"{one.max_new_tokens} tokens", f"{one.reading} reading"] * (one.protocol == "generate")
        return ", ".join([one.protocol, one.order, *reply, *["circular"] * one.circular])

    rows = [
        [
            one.sweep,
            one.benchmark,
            asked(one),
            percent(one.accuracy),
            percent(one.base_accuracy),
            one.data_hash,
        ]
        for one in scorings
    ]
    return [
        _table(["Sweep", "Benchmark", "Asked with", "Accuracy", "Untrained base", "Data hash"], rows),
        "Accuracies are in percent, for one training run. The sweep's report gives their intervals.",
    ]


def _use(cell: CellInfo, made: Provenance, source: Source, scorings: Sequence[Scoring]) -> list[str]:
    is_lettered = cell.params.get("train.format") == "choices"
    sensor = " --sensor SENSOR" * (len(made.displays) > 1)
    parts = [
        "`vsx predict` answers the way that the adapter was scored:",
        f'```sh\nvsx predict . frames/{sensor} --question "What is it?" --option A --option B -o answers.csv\n```',
        "It was trained to reply with an option's letter, which suits the protocols `generate` and `letter`."
        if is_lettered
        else "It was trained to reply in words to a question without options, which suits the protocol `text`.",
        "### With plain PEFT",
    ]
    first = scorings[0]
    widened = source.settings.weight_dtype == "bfloat16" and all("float32" in one for one in cell.devices)
    arguments = first.order == "text_first", first.max_new_tokens, widened and bool(cell.devices)
    key = source.pinned.model_dump_json(), source.family_revision, *arguments
    if key not in _programs:
        # It loads transformers, which a sweep with nothing to do never needs.
        from vsx_ray.prediction.plain_peft import plain_program

        _programs[key] = plain_program(source, *arguments)
    if program := _programs[key]:
        example = f"What is it?\nA. A dog\nB. A person\n{LETTER_INSTRUCTION}"
        parts += [
            f"```python\n{program}\n```",
            'Call `reply("frame.png", "What is it?")`. Another device may round differently. Under `generate`, a '
            f"question with options is written `{json.dumps(example)}`. The protocols `letter` and `text` "
            "compare the options' likelihoods instead, so a written reply can differ from their answer.",
        ]
    else:
        parts.append(
            "**Plain transformers and PEFT cannot load this adapter.** Its base is loaded by code of vsx\\_ray or of "
            "a plugin, and the adapter's layers have that code's names. Use `vsx predict` or `api.load`, or merge "
            "it into its base with `vsx export`."
        )
    rules = {name: {"display": rule.model_dump(mode="json")} for name, rule in made.displays.items()}
    return [
        *parts,
        "### Display rules",
        "The model sees 8-bit RGB pictures, and `vsx predict` makes them itself. For any other program, a file of "
        "raw readings, with transparency, or under a rule with `invert` or `colormap` has to be rendered first. "
        "Save this as `sensors.yaml`, and run `vsx render FILE --sensor SENSOR --sensors sensors.yaml -o frame.png`.",
        "\n".join(
            [
                "```yaml",
                "sensors:",
                *(f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in rules.items()),
                "```",
            ]
        ),
    ]


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    body = [[markdown_text(str(cell or "")) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
