"""Choosing questions so that only the image tells which option is right.

Questions are dealt in hands. A hand is one question, with one list of options, asked of several images, and
each option is right for exactly one of them. Whatever a guesser knows about the labels, it gets one per hand.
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
# From this k on, a hand may hold one option that is never right: a guesser then gets 1/k, not 1/(k+1).
SPARE_OPTION_FROM_K = 3
# These bound the search for a hand, which keeps the time linear in the number of images.
ANSWERS_TRIED, IMAGES_TRIED = 40, 6


class Card(NamedTuple):
    image: int
    right: Option


class Hand(NamedTuple):
    stem: Stem
    cards: list[Card]
    options: list[Option]


def _names_overlap(first: Option, second: Option) -> bool:
    """Whether one class could pass for the other, as `office` for `home office`."""
    these, those = (set(re.findall(r"\w+", option.text.casefold())) for option in (first, second))
    return these <= those or those <= these


class Dealer:
    def __init__(self, evidence: Sequence[Evidence], k: int, rng: random.Random) -> None:
        self.evidence, self.k, self.rng = evidence, k, rng
        self.cards: dict[Stem, list[Card]] = defaultdict(list)
        rules = Rules(evidence, rng)
        for image, each in enumerate(evidence):
            for stem, right in rules.settled(each):
                if not stem.options or len(stem.options) > k:
                    self.cards[stem].append(Card(image, right))
        self._load: Counter[tuple[int, str]] = Counter()
        self._asked: set[tuple[int, str]] = set()

    def hands(self) -> Iterator[Hand]:
        for size in (self.k + 1, self.k) if self.k >= SPARE_OPTION_FROM_K else (self.k + 1,):
            # Rare questions first, before common ones use up their images.
            for stem in sorted(self.cards, key=lambda stem: len(self.cards[stem])):
                for hand in self._deal(stem, size):
                    self._load.update((card.image, stem.task) for card in hand.cards)
                    self._asked.update((card.image, stem.question) for card in hand.cards)
                    yield hand

    def _free(self, stem: Stem, card: Card) -> bool:
        has_room = self._load[card.image, stem.task] < PER_IMAGE_AND_TASK
        return has_room and (card.image, stem.question) not in self._asked

    def _wrong(self, option: Option, card: Card) -> bool:
        evidence = self.evidence[card.image]
        if evidence.scene:
            return not _names_overlap(option, card.right)
        return any(map(evidence.refutes, option.claims)) if option.claims else option != card.right

    def _deal(self, stem: Stem, size: int) -> Iterator[Hand]:
        by_answer: dict[Option, deque[Card]] = defaultdict(deque)
        for card in self.rng.sample(self.cards[stem], len(self.cards[stem])):
            if self._free(stem, card):
                by_answer[card.right].append(card)
        spares = stem.options or tuple(dict.fromkeys(card.right for card in self.cards[stem]))
        piles = list(by_answer.values())
        # Drawing from the tallest piles first leaves the fewest cards over.
        tallest = [(-len(pile), number) for number, pile in enumerate(piles)]
        heapq.heapify(tallest)
        while len(tallest) >= size:
            opened = [heapq.heappop(tallest)[1]]
            cards = [piles[opened[0]].pop()]
            while tallest and len(cards) < size and len(opened) < ANSWERS_TRIED + size:
                opened.append(heapq.heappop(tallest)[1])
                cards += self._draw(stem, piles[opened[-1]], cards)
            options = [card.right for card in cards]
            if len(cards) == size == self.k:
                options += islice(self._spares(spares, cards, in_order=bool(stem.options)), 1)
            if len(options) == self.k + 1 and len(cards) == size and self._free(stem, cards[0]):
                yield Hand(stem, cards, options)
            else:
                for card in cards[1:]:
                    by_answer[card.right].appendleft(card)
            for number in opened:
                if piles[number]:
                    heapq.heappush(tallest, (-len(piles[number]), number))

    def _draw(self, stem: Stem, pile: deque[Card], held: Sequence[Card]) -> list[Card]:
        """A card from `pile` whose answer is wrong for every held image, and theirs wrong for it."""
        for _ in range(min(len(pile), IMAGES_TRIED)):
            card = pile.pop()
            if not self._free(stem, card):
                continue
            if all(self._wrong(card.right, other) and self._wrong(other.right, card) for other in held):
                return [card]
            pile.appendleft(card)
        return []

    def _spares(self, options: Sequence[Option], cards: Sequence[Card], in_order: bool) -> Iterable[Option]:
        """Options that are wrong for all the cards. A fixed list starts with its most plausible ones."""
        tried = options if in_order else self.rng.sample(options, min(len(options), ANSWERS_TRIED))
        return (option for option in tried if all(self._wrong(option, card) for card in cards))
