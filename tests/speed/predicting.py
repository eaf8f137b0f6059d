"""`vsx predict` and `api.load` beside a plain PEFT `generate` loop, each timed as a whole process.

    python -m tests.speed.predicting [--images 200] [--batch 6] [--no-options]

All get the same base, device, precision, adapter, prompts and allocator settings. One untimed image first fills the
disk cache and leaves the probe's verdict. With options, ours also work out their probabilities.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 2.5
REPLY_TOKENS = 32
FRAMES = "frames/*.png"
QUESTIONS = {
    "How many people are there?": ["None.", "One.", "Two.", "Three."],
    "Where is the warmest object?": ["On the left.", "On the right.", "At the top.", "At the bottom."],
    "What do the bright areas show?": ["Heat.", "Sunlight.", "White paint.", "Distance."],
}


def questions_in(folder: Path) -> list[dict]:
    return list(map(json.loads, (folder / "questions.jsonl").read_text().splitlines()))


def prepare(folder: Path, images: int) -> None:
    """The frames, and a small random adapter that leaves the model's replies as short as a trained one's."""
    from tests.loaded import attach_random_adapter, recipe
    from tests.speed.sides import MODEL, RANK, SETTINGS, scenes
    from vsx_ray.config.model import ModelSettings
    from vsx_ray.config.sensors import Display
    from vsx_ray.data.images import read_file, render_content
    from vsx_ray.models.adapters import write_adapter
    from vsx_ray.models.local import load_model
    from vsx_ray.models.provenance import Provenance
    from vsx_ray.prediction.plain_peft import plain_program
    from vsx_ray.storage import Location

    file = scenes(Location.of(folder / "scenes"), "test", images)
    names = sorted({json.loads(line)["image"] for line in file.read().splitlines()})
    (folder / "frames").mkdir()
    for number, name in enumerate(names):
        picture = render_content(read_file(file.parent / name), Display(), name).image
        picture.save(folder / "frames" / f"{number:05}.png")
    settings, adapter = ModelSettings(name=MODEL, **SETTINGS), Location.of(folder / "adapter")
    model = load_model(settings.model_copy(update={"fast_path": False}))
    attach_random_adapter(model, recipe(lora_rank=RANK), scale=0.002)
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, adapter)
    pinned = settings.model_copy(update={"revision": model.source.revision})
    Provenance(model=pinned, displays={"thermal": Display()}).write(adapter)
    (folder / "load.py").write_text(
        plain_program(model.source, False, REPLY_TOKENS, "float32" in model.arithmetic)
    )


def plain_loop(folder: Path, batch: int) -> None:
    """It loads with the lines of a model card."""
    import torch
    from PIL import Image

    from vsx_ray.models.loading import import_bitsandbytes

    import_bitsandbytes()
    os.chdir(folder / "adapter")
    loaded = runpy.run_path(str(folder / "load.py"))
    model, processor = loaded["model"], loaded["processor"]
    options = json.loads(Path("vsx.json").read_text())["model"]["processor"]
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # as in tests/speed/peer.py
    texts = []
    for row in questions_in(folder):
        shown = [f"{letter}. {option}" for letter, option in zip("ABCD", row["options"], strict=False)]
        closing = ["Answer with the option's letter from the given choices directly."] if shown else []
        content = [
            {"type": "image"},
            {"type": "text", "text": "\n".join([row["question"], *shown, *closing])},
        ]
        texts.append(
            processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        )
    pairs, replies = [(file, text) for file in sorted(folder.glob(FRAMES)) for text in texts], []
    for start in range(0, len(pairs), batch):
        files, prompts = zip(*pairs[start : start + batch], strict=True)
        images = [[Image.open(file).convert("RGB")] for file in files]
        inputs = processor(
            text=list(prompts),
            images=images,
            padding=True,
            padding_side="left",
            return_tensors="pt",
            **options,
        ).to(model.device)
        with torch.no_grad():
            output = model.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)
        replies += processor.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    (folder / "plain.json").write_text(json.dumps(replies))


def through_api(folder: Path) -> None:
    from vsx_ray import api

    model = api.load(folder / "adapter", protocol="generate", max_new_tokens=REPLY_TOKENS)
    answers = model.predict(
        folder / FRAMES, {row["question"]: row["options"] for row in questions_in(folder)}
    )
    (folder / "api.json").write_text(json.dumps([one.answer for one in answers]))


def compare(folder: Path, images: int, batch: int, with_options: bool) -> bool:
    from vsx_ray.cluster.connection import WORKER_ENVIRONMENT
    from vsx_ray.evaluation.reading import read
    from vsx_ray.prediction.questions import typed_item

    rows = [{"question": text, "options": own if with_options else []} for text, own in QUESTIONS.items()]
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    this = [sys.executable, "-m", "tests.speed.predicting", "--folder", folder, "--batch", batch]
    predict = [sys.executable, "-c", "from vsx_ray.cli import main; main()", "predict", folder / "adapter"]
    predict += ["--questions", folder / "questions.jsonl", "--protocol", "generate"]
    predict += ["--max-new-tokens", REPLY_TOKENS]

    def seconds(*command: object) -> float:
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), env=os.environ | WORKER_ENVIRONMENT, check=True)
        return time.perf_counter() - started

    seconds(*this, "--prepare", "--images", images)
    seconds(*predict, folder / "frames/00000.png", "-o", folder / "first.jsonl")
    ours = {
        "vsx predict": seconds(*predict, folder / FRAMES, "-o", folder / "command.jsonl"),
        "api.load": seconds(*this, "--side", "api"),
    }
    plain = seconds(*this, "--side", "plain")

    items = [typed_item(row["question"], row["options"]) for row in rows] * images
    theirs = [
        item.choices.get(read(reply, item)) if with_options else reply.strip()
        for item, reply in zip(items, json.loads((folder / "plain.json").read_text()), strict=True)
    ]
    answers = {
        "vsx predict": [
            json.loads(row)["answer"] for row in (folder / "command.jsonl").read_text().splitlines()
        ],
        "api.load": json.loads((folder / "api.json").read_text()),
    }
    print(f"{images} images, {len(items)} questions. The target is {TARGET} times as fast.")
    print(f"plain PEFT: {plain:.1f} s; {theirs.count(None)} of its replies name no option")
    for name, own in ours.items():
        same = sum(one == other for one, other in zip(answers[name], theirs, strict=True))
        print(f"{name}: {own:.1f} s, {plain / own:.2f} times as fast; {same} answers are plain PEFT's")
    return plain / max(ours.values()) >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--batch", type=int, default=6, help="prompts in each of the plain loop's batches")
    parser.add_argument("--no-options", action="store_true", help="ask for replies in words")
    # For the processes that it starts.
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--prepare", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--side", choices=["api", "plain"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.prepare:
        prepare(given.folder, given.images)
    elif given.side == "api":
        through_api(given.folder)
    elif given.side == "plain":
        plain_loop(given.folder, given.batch)
    else:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(not compare(Path(folder), given.images, given.batch, not given.no_options))


if __name__ == "__main__":
    main()
