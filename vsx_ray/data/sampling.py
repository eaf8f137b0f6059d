"""Which images and negatives a cell trains on, and in what order.

Every choice is a hash of the seed and the content. So for one seed a smaller n or k is a subset of a
larger one, and neither row order, ids nor file names matter.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vsx_ray.data.record import Question
from vsx_ray.errors import VsxError, some
from vsx_ray.storage import identity

# All the questions about one image.
Example = tuple[Question, ...]


def content(question: Question) -> list[str]:
    """What of a question reaches the model."""
    return [question.picture.key, question.question, question.answer, *question.negatives]


def sample(questions: Iterable[Question], n: int | None, k: int, seed: int) -> list[Example]:
    """n images of each sensor with all their questions, each with k negatives."""
    sensors: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        sensors[question.sensor][question.picture.key].append(question)
    if few := [f"{name} has {len(images)}" for name, images in sensors.items() if n and len(images) < n]:
        raise VsxError(f"train.n is {n} images per sensor, but {some(few)}. Lower n or add images.")

    chosen = [
        images[key]
        for _, images in sorted(sensors.items())
        for key in sorted(images, key=lambda key: identity([seed, key]))[:n]
    ]
    if short := [question.id for group in chosen for question in group if len(question.negatives) < k]:
        raise VsxError(
            f"train.k is {k}, but these rows have fewer negatives: {some(short)}. Lower k or add some."
        )
    return [tuple(sorted((_with_negatives(one, k, seed) for one in group), key=content)) for group in chosen]


def _with_negatives(question: Question, k: int, seed: int) -> Question:
    def rank(negative: str) -> str:
        return identity([seed, question.picture.key, question.question, negative])

    return replace(question, negatives=tuple(sorted(question.negatives, key=rank)[:k]))


def batches(examples: Sequence[Example], batch_size: int, epochs: int, seed: int) -> list[list[int]]:
    """The examples of each optimiser step, by index. An epoch's last batch may be short."""
    steps = []
    for epoch in range(epochs):
        ranks = [identity(["order", seed, epoch, example[0].picture.key]) for example in examples]
        order = sorted(range(len(examples)), key=ranks.__getitem__)
        steps += [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return steps
