"""Which images are held out, which images and negatives a cell trains on, and in what order.

Every choice is a hash of the seed and the content. So for one seed a smaller n or k is a subset of a
larger one, and neither row order, ids nor file names matter.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.leaks import scenes
from vsx_ray.data.record import Question
from vsx_ray.errors import VsxError, some
from vsx_ray.identity import part_content
from vsx_ray.storage import identity

# All the questions about one image, or about one set of images that are shown together.
Example = tuple[Question, ...]


def content(question: Question) -> list[str]:
    """What of a question reaches the model."""
    earlier = f" {identity(list(map(part_content, question.history)))}" if question.history else ""
    return [question.image_key + earlier, question.question, question.answer, *question.negatives]


def hold_out(
    questions: Sequence[Question], share: float, image_store: ImageStore
) -> tuple[list[Question], list[Question]]:
    """The training and the validation questions. No seed is involved, so all cells get the same ones.

    Of each sensor's images, as near to `share` is held out as whole groups of look-alikes allow, and each
    side gets at least one.
    """
    sensors_of: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        sensors_of[question.image_key].add(question.sensor)
    groups = {
        group: Counter(sensor for key in group for sensor in sensors_of[key])
        for group in sorted(
            _inseparable(questions, image_store), key=lambda keys: identity(["held", min(keys)])
        )
    }
    images = Counter(sensor for sensors in sensors_of.values() for sensor in sensors)
    held: Counter[str] = Counter()
    keys: set[str] = set()

    def leaves_some(group: frozenset[str]) -> bool:
        return all(held[sensor] + count < images[sensor] for sensor, count in groups[group].items())

    def miss(counts: Counter[str]) -> float:
        return sum(abs(counts[sensor] - share * total) for sensor, total in images.items())

    for group, counts in groups.items():
        if leaves_some(group) and miss(held + counts) < miss(held):
            held.update(counts)
            keys |= group
    for sensor in sorted(images):
        if held[sensor]:
            continue
        if not (fitting := [group for group in groups if groups[group][sensor] and leaves_some(group)]):
            cause = "one image" if images[sensor] == 1 else f"{images[sensor]} images that look alike"
            raise VsxError(
                f"train.validation cannot hold out some {sensor} images and train on the others: the data has "
                f"only {cause}. Add images, or name a question file as train.validation."
            )
        smallest = min(fitting, key=len)
        held.update(groups[smallest])
        keys |= smallest
    return (
        [question for question in questions if question.image_key not in keys],
        [question for question in questions if question.image_key in keys],
    )


def _inseparable(questions: Sequence[Question], image_store: ImageStore) -> set[frozenset[str]]:
    """Image keys in groups, joined by a shared picture, by look-alikes and by one file under several rules."""
    scene_of = scenes(image_store, (question.pictures for question in questions), by_file=True)
    groups: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        groups[scene_of[question.picture.key]].add(question.image_key)
    return set(map(frozenset, groups.values()))


def scored_negatives(k: int | None, questions: Iterable[Question]) -> int:
    """SFT has no k and learns nothing from a negative, but the curves of the paper's Fig. 6 need one to watch."""
    return k or int(all(question.negatives for question in questions))


def sample(
    questions: Iterable[Question],
    n: int | None,
    k: int,
    seed: int,
    after_hold_out: bool = False,
    keep_all: bool = False,
) -> list[Example]:
    """n images of each sensor with all their questions, each with k negatives. With `keep_all`, the rest follow."""
    sensors: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        sensors[question.sensor][question.image_key].append(question)
    if few := [f"{name} has {len(images)}" for name, images in sensors.items() if n and len(images) < n]:
        left = " once train.validation is held out" if after_hold_out else ""
        raise VsxError(f"train.n is {n} images per sensor, but {some(few)}{left}. Lower n or add images.")

    chosen = [
        images[key]
        for _, images in sorted(sensors.items())
        for key in sorted(images, key=lambda key: identity([seed, key]))[:n]
    ]
    if bare := [question.label for group in chosen for question in group if k and not question.negatives]:
        raise VsxError(
            f"The objective weighs each right answer against wrong ones, but these rows have no negatives: "
            f"{some(bare, 5)}. Use `objective: sft`, which needs none, or give them negatives, or take their "
            "file out of train.data."
        )
    if short := [question.label for group in chosen for question in group if len(question.negatives) < k]:
        raise VsxError(
            f"train.k is {k}, but these rows have fewer negatives: {some(short)}. Lower k or add some."
        )
    kept = None if keep_all else k
    return [
        tuple(sorted((_with_negatives(one, kept, seed) for one in group), key=content)) for group in chosen
    ]


def _with_negatives(question: Question, k: int | None, seed: int) -> Question:
    def rank(negative: str) -> str:
        return identity([seed, question.image_key, question.question, negative])

    return replace(question, negatives=tuple(sorted(question.negatives, key=rank)[:k]))


def batches(examples: Sequence[Example], batch_size: int, epochs: int, seed: int) -> list[list[int]]:
    """The examples of each optimiser step, by index. An epoch's last batch may be short."""
    steps = []
    for epoch in range(epochs):
        ranks = [identity(["order", seed, epoch, example[0].image_key]) for example in examples]
        order = sorted(range(len(examples)), key=ranks.__getitem__)
        steps += [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return steps
