"""From a folder of images to question files and a sweep file."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vsx_ray.build import output, splits
from vsx_ray.build.balance import Balancer
from vsx_ray.build.draft import Draft, Frame, LeftOut
from vsx_ray.build.evidence import Vocabulary
from vsx_ray.build.labels.annotation import Annotation
from vsx_ray.build.labels.files import Files
from vsx_ray.build.labels.formats import detect, read_labels
from vsx_ray.build.placement import BoxConvention, place
from vsx_ray.build.sweep_file import RUNS, sweep_text
from vsx_ray.build.writer import QuestionWriter, WriterSettings
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import PERCEPTION, TASKS
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError, some
from vsx_ray.progress import Counter
from vsx_ray.storage import Location

DEFAULT_K = 3


@dataclass(frozen=True)
class BuildSettings:
    images: Path
    sensor: str
    output: Path
    sensors_file: Path | None = None
    k: int | None = None
    test_share: float = 0.2
    seed: int = 0
    min_side: int = 64
    keep_lookalikes: bool = False
    overwrite: bool = False
    labels: Path | None = None
    label_format: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    partial: Sequence[str] = ()
    box_convention: BoxConvention = field(default_factory=BoxConvention)
    writer: WriterSettings | None = None


class Build:
    def __init__(self, settings: BuildSettings) -> None:
        self.settings = settings
        self.folder = settings.output.resolve()
        self.sensors = Sensors.from_file(settings.sensors_file)
        self.sensor = self.sensors.canonical(settings.sensor)
        self.image_store = ImageStore(Location.of(self.folder / ".cache"), self.sensors)
        self.left_out = LeftOut()
        self.k = settings.k or DEFAULT_K
        self.lines = [] if self.sensor in self.sensors else [self.sensors.undeclared_note(self.sensor)]

    def run(self) -> list[str]:
        """Write the files, and return a summary for the terminal."""
        settings = self.settings
        own = [self.folder, self.folder / RUNS]
        files = Files(
            settings.images.resolve(), settings.labels.resolve() if settings.labels else None, skip=own
        )
        if not files.images:
            raise VsxError(f"Found no images in {settings.images}.")
        self.folder.mkdir(parents=True, exist_ok=True)
        sets = self._written(files, settings.writer) if settings.writer else self._from_labels(files)
        contents = {
            f"{name}.jsonl": output.question_lines(drafts, self.sensor, self.folder)
            for name, drafts in sets.items()
        }
        if len(sets) == 2:
            block = {self.sensor: self.sensors[self.sensor].model_dump(mode="json", exclude_defaults=True)}
            declared = block if settings.sensors_file and self.sensor in self.sensors else {}
            contents["sweep.yaml"] = sweep_text(self.folder, self.sensor, self.k, declared).encode()
        output.save(self.folder, contents, settings.overwrite)
        record = settings.output / "left-out.json"
        Location.of(record).write_record({"left_out": self.left_out.entries})

        for name, drafts in sets.items():
            tasks = settings.writer.tasks if settings.writer else PERCEPTION
            self.lines += output.summary(
                str(settings.output / f"{name}.jsonl"), drafts, tasks, not settings.writer
            )
        if self.left_out.entries:
            self.lines += [
                f"Left out (all are listed in {record}):",
                *(f"  {line}" for line in self.left_out.lines()),
            ]
        return self.lines

    def _from_labels(self, files: Files) -> dict[str, list[Draft]]:
        settings = self.settings
        label_format = settings.label_format or detect(files)
        annotations = read_labels(files, label_format)
        # An image without a label file may be empty or may never have been looked at.
        for image in sorted(set(files.images) - {annotation.image for annotation in annotations}):
            self.left_out.add(image, "image without labels")
        for label in files.labels_without_image:
            self.left_out.add(label, "labels without an image")
        vocabulary = Vocabulary(annotations, settings.rename, settings.ignore, settings.partial)
        classes = some(sorted(vocabulary.classes), 20)
        self.lines.append(f"Labels ({label_format}) for {len(annotations):,} images. Classes: {classes}.")
        if annotations[0].scene and not settings.k:
            self.k = max(min(DEFAULT_K, len(vocabulary.classes) - 1), 1)
        parts = self._split(list(self._frames(annotations, vocabulary)))
        sets = {name: list(self._by_rule(frames, name, label_format)) for name, frames in parts.items()}
        self._refuse_empty(
            sets,
            parts,
            "A question is asked only where its options are each right for some image. "
            f"Add images, lower --k from {self.k} or change --test-share.",
        )
        return sets

    def _written(self, files: Files, settings: WriterSettings) -> dict[str, list[Draft]]:
        writer = QuestionWriter(
            settings, self.sensor, self.sensors[self.sensor], self.k, self.folder / "replies.jsonl"
        )
        parts = self._split(list(self._frames([Annotation(image) for image in files.images], None)))
        frames = [frame for part in parts.values() for frame in part]
        counter = Counter("Writing questions", "questions", len(frames) * len(settings.tasks))
        drafts = writer.write(frames, self.left_out, counter.advance)
        side = {frame.picture.key: name for name, part in parts.items() for frame in part}
        sets = {name: [draft for draft in drafts if side[draft.frame.picture.key] == name] for name in parts}
        self._refuse_empty(sets, parts, "Add images, raise --attempts or try a more capable model.")
        self.lines.append(
            f"These questions are model-labelled, by {settings.name}. Check them with `vsx review`."
        )
        return sets

    def _frames(self, annotations: Sequence[Annotation], vocabulary: Vocabulary | None) -> Iterator[Frame]:
        sources = ((Location.of(annotation.image), self.sensor) for annotation in annotations)
        try:
            pictures = list(self.image_store.pictures(sources, len(annotations)))
        finally:
            self.image_store.save()
        for annotation, picture in zip(annotations, pictures, strict=True):
            if isinstance(picture, VsxError):
                self.left_out.add(annotation.image, "unreadable image", picture)
                continue
            facts = self.image_store.facts(picture)
            if min(facts.width, facts.height) < self.settings.min_side:
                reason = f"image with a side under {self.settings.min_side} pixels (--min-side)"
                self.left_out.add(annotation.image, reason, f"{facts.width} x {facts.height}")
                continue
            try:
                size = (facts.width, facts.height)
                placement = place(annotation, size, facts.orientation, self.settings.box_convention)
            except ValueError as error:
                self.left_out.add(annotation.image, "image that its labels do not fit", error)
                continue
            if placement.doubt:
                self.left_out.add(
                    f"positions in {annotation.image}", "image asked no position", placement.doubt
                )
            yield Frame(picture, vocabulary.evidence(annotation, placement) if vocabulary else None)

    def _split(self, frames: Sequence[Frame]) -> dict[str, list[Frame]]:
        groups = splits.grouped(splits.distinct(frames, self.left_out), self.image_store)
        if not groups:
            raise VsxError("\n  ".join(["No image can be used:", *self.left_out.lines()]))
        if not self.settings.keep_lookalikes:
            groups = [splits.thinned(group, self.image_store, self.left_out) for group in groups]
        return splits.split(groups, self.settings.test_share, self.settings.seed)

    def _by_rule(self, frames: Sequence[Frame], name: str, label_format: str) -> Iterator[Draft]:
        rng = random.Random(f"{self.settings.seed} {name}")
        frames = sorted(frames, key=lambda frame: frame.picture.key)
        asked: list[list[Draft]] = [[] for _ in frames]
        evidence = [frame.evidence for frame in frames if frame.evidence]
        for stem, cases, options in Balancer(evidence, self.k, rng).groups():
            for image, right in cases:
                # Shuffled, because a sweep with a smaller k takes the first ones.
                wrong = tuple(rng.sample([option.text for option in options if option != right], self.k))
                made_by = f"rule, from {label_format} labels"
                asked[image].append(
                    Draft(frames[image], stem.task, stem.question, right.text, wrong, made_by)
                )
        for frame, drafts in sorted(zip(frames, asked, strict=True), key=lambda pair: pair[0].path):
            if not drafts:
                self.left_out.add(frame.path, "image with no question that is both settled and balanced")
            yield from sorted(drafts, key=lambda draft: TASKS.index(draft.task))

    def _refuse_empty(
        self, sets: Mapping[str, list[Draft]], parts: Mapping[str, list[Frame]], advice: str
    ) -> None:
        for name, drafts in sets.items():
            if not drafts:
                problem = f"The {len(parts[name]):,} {name} images gave no question. {advice}"
                raise VsxError("\n  ".join([problem, *self.left_out.lines()]))
