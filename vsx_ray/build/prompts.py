"""What a writing model is told."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from vsx_ray.config.sensors import Sensor


class Brief(NamedTuple):
    goal: str
    examples: tuple[str, ...]


BRIEFS = {
    "existence": Brief(
        "whether a particular thing is in the image, or which of several things is",
        ("What is lying beside the chair?", "Which kind of tool is in the bag?"),
    ),
    "counting": Brief(
        "how many of one clearly separable kind of thing the image shows",
        ("How many vehicles are on the road?", "How many chairs stand at the table?"),
    ),
    "position": Brief(
        "where one unambiguous thing is, in the image or relative to another",
        ("Where is the dog relative to the person?", "In which part of the bag is the blade?"),
    ),
    "description": Brief(
        "what the scene as a whole shows",
        ("What kind of place is this?", "Which summary fits the whole scene?"),
    ),
    "contextual": Brief(
        "what is going on, or why, where this follows from visible evidence and everyday knowledge",
        ("What has this car most likely just been doing?", "What is this room most likely used for?"),
    ),
    "sensor_understanding": Brief(
        "what a visible pattern means physically, given what this sensor measures",
        ("Why does the lower edge differ from the rest?", "What does the brightest region reveal?"),
    ),
}

_TEMPLATE = """\
Write one multiple-choice question about this image, to teach a model to read such images.

Sensor: {name}
What it measures: {physics}
{misreadings}
The question must ask {goal}.
Questions of this kind, about other images: {examples}

Work in this order.
1. strategy: in one or two sentences, name the evidence in this image that you will use, and how someone \
who took it for an ordinary photograph would go wrong.
2. question: it must need the image. Do not name the sensor, list the options or hint at the answer.
3. answer: one short statement that the image clearly supports.
4. negatives: exactly {k} wrong answers. Each is plausible, is certainly false for this image, and errs in \
its own way. Where the question allows, base them on mistakes of someone used to photographs. Give them \
the same length, detail and grammar as the answer. Never use "all of the above" or "none of the above".

Reply with one JSON object and nothing else:
{shape}"""


def instructions(name: str, sensor: Sensor, task: str, k: int, refusals: Sequence[str] = ()) -> str:
    """The prompt for one question. Naming each earlier refusal makes every retry a new request."""
    mistakes = "".join(f"- {misreading}\n" for misreading in sensor.misreadings)
    shape = {"strategy": "...", "question": "...", "answer": "...", "negatives": ["..."] * k}
    prompt = _TEMPLATE.format(
        name=name,
        physics=sensor.physics,
        misreadings=f"People used to photographs wrongly assume that:\n{mistakes}" if mistakes else "",
        goal=BRIEFS[task].goal,
        examples=" ".join(f'"{example}"' for example in BRIEFS[task].examples),
        k=k,
        shape=json.dumps(shape),
    )
    notes = [f"Attempt {number} was refused: {refusal}." for number, refusal in enumerate(refusals, 1)]
    return "\n\n".join([prompt, *notes])
