"""A vision-language model as the writer of questions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vsx_ray.build import journal
from vsx_ray.build.draft import Draft, Frame, LeftOut
from vsx_ray.build.prompts import instructions
from vsx_ray.build.replies import Refusal, Written, gist, read_reply
from vsx_ray.config.sensors import Sensor
from vsx_ray.data.record import TASKS, UNDERSTANDING
from vsx_ray.errors import VsxError
from vsx_ray.identity import writer_keys
from vsx_ray.models.interface import Model, Prompt
from vsx_ray.models.source import Source

# Replies are saved after each batch. A model that fails the whole first batch is not asked again.
BATCH = 24


@dataclass(frozen=True)
class WriterSettings:
    source: Source
    # Called once, and only if a reply is not yet saved.
    load: Callable[[], Model]
    tasks: tuple[str, ...] = TASKS
    attempts: int = 3
    max_new_tokens: int = 512

    @property
    def name(self) -> str:
        return self.source.settings.name


@dataclass
class _Job:
    frame: Frame
    task: str
    refusals: list[str] = field(default_factory=list)
    reply: str = ""
    written: Written | None = None


class QuestionWriter:
    """One run of a writer over a set of images. Every reply is kept in `saved`, which a rerun reads first."""

    def __init__(
        self, settings: WriterSettings, sensor_name: str, sensor: Sensor, k: int, saved: Path
    ) -> None:
        if not sensor.physics:
            raise VsxError(
                f"A writer must be told what '{sensor_name}' measures. Give it `physics` and `misreadings` "
                "in the `sensors:` block of a YAML file, and name that file with --sensors."
            )
        self.settings, self.sensor_name, self.sensor, self.k, self.saved = (
            settings,
            sensor_name,
            sensor,
            k,
            saved,
        )
        self._replies = {entry["request"]: entry["reply"] for entry in journal.entries(saved)}
        self._model: Model | None = None
        self._seen: set[tuple[str, ...]] = set()

    def write(
        self, frames: Sequence[Frame], left_out: LeftOut, advance: Callable[[int], None]
    ) -> list[Draft]:
        jobs = [_Job(frame, task) for frame in frames for task in self.settings.tasks]
        drafts: list[Draft] = []
        for start in range(0, len(jobs), BATCH):
            batch = jobs[start : start + BATCH]
            for _ in range(self.settings.attempts):
                self._attempt([job for job in batch if not job.written])
            for job in batch:
                if job.written:
                    drafts.append(self._draft(job, job.written))
                else:
                    left_out.add(f"{job.task} of {job.frame.path}", job.refusals[-1], repr(job.reply[:200]))
            if not drafts:
                raise VsxError(
                    f"{self.settings.name} wrote no usable question in {len(batch) * self.settings.attempts} "
                    "attempts. Try a more capable model, or raise --max-new-tokens if replies are cut short."
                    + "".join(f"\n  {line}" for line in left_out.lines())
                    + f"\nIts replies are in {self.saved}."
                )
            advance(len(batch))
        return drafts

    def _attempt(self, jobs: Sequence[_Job]) -> None:
        settings, prompts, requests = self.settings, {}, []
        for job in jobs:
            text = instructions(self.sensor_name, self.sensor, job.task, self.k, job.refusals)
            request, earlier = writer_keys(settings.source, settings.max_new_tokens, job.frame.picture, text)
            if request not in self._replies and earlier in self._replies:
                request = earlier
            requests.append(request)
            if request not in self._replies:
                prompts[request] = Prompt(f"{job.task} of {job.frame.path}", (job.frame.picture, text))
        if prompts:
            self._model = self._model or settings.load()
            replies = self._model.generate(list(prompts.values()), settings.max_new_tokens)
            for (request, prompt), reply in zip(prompts.items(), replies, strict=True):
                journal.append(self.saved, {"request": request, "about": prompt.id, "reply": reply.text})
                self._replies[request] = reply.text
        for job, request in zip(jobs, requests, strict=True):
            job.reply = self._replies[request]
            try:
                job.written = self._new(read_reply(job.reply, self.k), job)
            except Refusal as refusal:
                job.refusals.append(str(refusal))

    def _new(self, written: Written, job: _Job) -> Written:
        gists = {("image", job.frame.picture.key, gist(written.question))}
        # Many images truly hold two people, but one piece of reasoning used twice can be learnt by heart.
        if job.task in UNDERSTANDING:
            gists.add(("set", gist(written.question), gist(written.answer)))
        if gists & self._seen:
            raise Refusal("the question repeated an earlier one; ask about another detail")
        self._seen |= gists
        return written

    def _draft(self, job: _Job, written: Written) -> Draft:
        made_by = f"model-labelled: written by {self.settings.name}"
        negatives = tuple(written.negatives)
        return Draft(
            job.frame, job.task, written.question, written.answer, negatives, made_by, written.strategy
        )
