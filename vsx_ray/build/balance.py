"""Choosing questions so that only the image tells which option is right.

Questions are asked in groups. A group is one question, with one list of options, asked of several images,
and each option is right for exactly one of them. Whatever a guesser knows about the labels, it gets one right.
"""

import heapq
import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from vsx_ray.build.evidence import Evidence
from vsx_ray.build.rules import Option, Rules, Stem

PER_IMAGE_AND_TASK = 2
# From this k on, a group may hold one option that is never right: a guesser then gets 1/k, not 1/(k+1).
SPARE_OPTION_FROM_K = 3
# These bound the search for a group, which keeps the time linear in the number of images.
ANSWERS_TRIED, IMAGES_TRIED = 40, 6


class Case(NamedTuple):
    """An image that a question can be asked of, and its answer."""

    image: int
    right: Option


class BalancedGroup(NamedTuple):
    stem: Stem
    cases: list[Case]
    options: list[Option]


def _names_overlap(first: Option, second: Option) -> bool:
    """Whether one class could pass for the other, as `office` for `home office`."""
    these, those = (set(re.findall(r"\w+", option.text.casefold())) for option in (first, second))
    return these <= those or those <= these


class Balancer:
    def __init__(self, evidence: Sequence[Evidence], k: int, rng: random.Random) -> None:
        self.evidence, self.k, self.rng = evidence, k, rng
        self.cases: dict[Stem, list[Case]] = defaultdict(list)
        rules = Rules(evidence, rng)
        for image, each in enumerate(evidence):
            for stem, right in rules.settled(each):
                if not stem.options or len(stem.options) > k:
                    self.cases[stem].append(Case(image, right))
        self._load: Counter[tuple[int, str]] = Counter()
        self._asked: set[tuple[int, str]] = set()

    def groups(self) -> Iterator[BalancedGroup]:
        for size in (self.k + 1, self.k) if self.k >= SPARE_OPTION_FROM_K else (self.k + 1,):
            # Rare questions first, before common ones use up their images.
            for stem in sorted(self.cases, key=lambda stem: len(self.cases[stem])):
                for group in self._groups_of(stem, size):
                    self._load.update((case.image, stem.task) for case in group.cases)
                    self._asked.update((case.image, stem.question) for case in group.cases)
                    yield group

    def _free(self, stem: Stem, case: Case) -> bool:
        has_room = self._load[case.image, stem.task] < PER_IMAGE_AND_TASK
        return has_room and (case.image, stem.question) not in self._asked

    def _wrong(self, option: Option, case: Case) -> bool:
        evidence = self.evidence[case.image]
        if evidence.scene:
            return not _names_overlap(option, case.right)
        return any(map(evidence.refutes, option.claims)) if option.claims else option != case.right

    def _groups_of(self, stem: Stem, size: int) -> Iterator[BalancedGroup]:
        by_answer: dict[Option, deque[Case]] = defaultdict(deque)
        for case in self.rng.sample(self.cases[stem], len(self.cases[stem])):
            if self._free(stem, case):
                by_answer[case.right].append(case)
        spares = stem.options or tuple(dict.fromkeys(case.right for case in self.cases[stem]))
        queues = list(by_answer.values())
        # Drawing from the longest queues first leaves the fewest cases over.
        longest = [(-len(queue), number) for number, queue in enumerate(queues)]
        heapq.heapify(longest)
        while len(longest) >= size:
            opened = [heapq.heappop(longest)[1]]
            cases = [queues[opened[0]].pop()]
            while longest and len(cases) < size and len(opened) < ANSWERS_TRIED + size:
                opened.append(heapq.heappop(longest)[1])
                cases += self._draw(stem, queues[opened[-1]], cases)
            options = [case.right for case in cases]
            if len(cases) == size == self.k:
                options += islice(self._spares(spares, cases, in_order=bool(stem.options)), 1)
            if len(options) == self.k + 1 and len(cases) == size and self._free(stem, cases[0]):
                yield BalancedGroup(stem, cases, options)
            else:
                for case in cases[1:]:
                    by_answer[case.right].appendleft(case)
            for number in opened:
                if queues[number]:
                    heapq.heappush(longest, (-len(queues[number]), number))

    def _draw(self, stem: Stem, queue: deque[Case], chosen: Sequence[Case]) -> list[Case]:
        """A case from `queue` whose answer is wrong for every chosen image, and theirs wrong for it."""
        for _ in range(min(len(queue), IMAGES_TRIED)):
            case = queue.pop()
            if not self._free(stem, case):
                continue
            if all(self._wrong(case.right, other) and self._wrong(other.right, case) for other in chosen):
                return [case]
            queue.appendleft(case)
        return []

    def _spares(self, options: Sequence[Option], cases: Sequence[Case], in_order: bool) -> Iterable[Option]:
        """Options that are wrong for all the cases. A fixed list starts with its most plausible ones."""
        tried = options if in_order else self.rng.sample(options, min(len(options), ANSWERS_TRIED))
        return (option for option in tried if all(self._wrong(option, case) for case in cases))
