"""The strict reader: a reply either states one answer or is unreadable. It never guesses.

Its time is linear in a reply's length: every pattern in this package matches a bounded stretch of text,
and looks at a bounded stretch around it. The tests hold it to both.
"""

from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.reading.choice import read_choice
from vsx_ray.evaluation.reading.yes_no import read_yes_no


def read(reply: str, item: Item, cut_off: bool = False) -> str | None:
    """The label that a reply states, or None. `cut_off` says that the token limit ended the reply."""
    if item.kind == "yes_no":
        return read_yes_no(reply)
    return read_choice(reply, item.choices, item.question, cut_off)
