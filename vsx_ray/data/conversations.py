"""Rows as LLaVA, LLaMA-Factory and TRL keep them: conversations, instructions and preference pairs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vsx_ray.data.cells import images_of, is_blank, text_of, written_value
from vsx_ray.data.dataset_info import DatasetInfo
from vsx_ray.data.limits import MAX_TURNS
from vsx_ray.data.names import fold
from vsx_ray.data.record import IMAGE_MARK, Message, Turn
from vsx_ray.errors import VsxError

# Each field's column names. Where a row fills several, the earliest here is used.
COLUMNS = {
    "messages": ("conversations", "messages"),
    "prompt": ("prompt", "question"),
    "completion": ("completion",),
    "chosen": ("chosen", "chosen_messages"),
    "rejected": ("rejected", "rejected_messages"),
    "instruction": ("instruction",),
    "input": ("input",),
    "output": ("output",),
    "history": ("history",),
    "system": ("system",),
    "images": ("images",),
    "image": ("image", "image_path", "image_file", "file_name"),
    "videos": ("videos", "video"),
    "audios": ("audios", "audio"),
    "tools": ("tools",),
    "label": ("kto_tag", "label"),
}
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_ROLES |= {"developer": "system"}
_ANSWERS = ("completion", "output", "chosen", "rejected")
_TOOL_ROLES = ("tool", "function", "function_call", "observation")
_MEDIA = re.compile(r"""<(?:image|video|audio)>|type\\?["']: ?\\?["'](?:image|video|audio)""")
_WRITTEN_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*["'](?:role|content|from|value)["']\s*:""")


class Said(NamedTuple):
    role: str
    # The user's may hold IMAGE_MARK.
    text: str
    # For each mark that was a part of the content, the image given there or None.
    images: tuple[Any, ...] = ()
    # Whether it is a right answer to learn and to ask for, and not only part of the history.
    is_answer: bool = False


class Exchange(NamedTuple):
    """One question of a conversation. It shows the conversation's first `images` images."""

    history: tuple[Turn, ...]
    question: str
    answer: str
    images: int


@dataclass
class Conversation:
    turns: list[Said]
    # Cells for `cells.image_source`, in the order shown.
    images: list[Any]
    # Wrong answers to the last question.
    rejected: list[str] = field(default_factory=list)

    def exchanges(self) -> Iterator[Exchange]:
        """The first turn's opening marks are taken out, as a question file would have it."""
        marks = sum(turn.text.count(IMAGE_MARK) for turn in self.turns)
        if marks and marks != len(self.images):
            raise VsxError(f"its text has {marks} {IMAGE_MARK}, but the row has {len(self.images)} images")
        shown = len(self.images) - marks
        earlier: list[Turn] = []
        for turn in self.turns:
            if turn.role == "user":
                shown += turn.text.count(IMAGE_MARK)
                is_first = not any(isinstance(one, str) for one in earlier)
                earlier.append(re.sub(rf"^(?:{IMAGE_MARK}\s*)+", "", turn.text) if is_first else turn.text)
                continue
            if turn.is_answer:
                yield Exchange(tuple(earlier[:-1]), str(earlier[-1]), turn.text, shown)
            earlier.append(Message("system" if turn.role == "system" else "assistant", turn.text))


def conversation_columns(values: Mapping[str, Any], info: DatasetInfo | None) -> dict[str, str]:
    """The filled column of each field. Empty unless the row is a conversation, an instruction or a pair."""

    def is_filled(name: str, column: str) -> bool:
        # An answer may be the text `[]`, for no boxes.
        return not is_blank(values.get(column)) or (name in _ANSWERS and values.get(column) == "[]")

    spelling = {fold(column): column for column in values}
    found: dict[str, str] = {}
    for name, choices in COLUMNS.items():
        present = [spelling[fold(choice)] for choice in choices if fold(choice) in spelling]
        if filled := [column for column in present if is_filled(name, column)]:
            found[name] = filled[0]
    if info:
        # LLaMA-Factory reads no text from a column that the entry leaves out.
        found = {name: column for name, column in found.items() if name in ("images", "image")}
        found |= {name: column for name, column in info.columns().items() if is_filled(name, column)}
        return found
    if "instruction" not in found:
        found = {name: column for name, column in found.items() if name not in ("input", "history")}
    return found if found.keys() & {"messages", "chosen", "rejected", "completion", "instruction"} else {}


def is_text_only(cells: Mapping[str, Any]) -> bool:
    """Decided before the row is read, so that one which is left out need not be sound."""
    return cells.keys().isdisjoint(("image", "images", "videos", "audios")) and not _MEDIA.search(repr(cells))


def read_conversation(cells: Mapping[str, Any], info: DatasetInfo | None) -> Conversation:
    """`cells` holds a row's values by the fields of COLUMNS. Raises VsxError for what cannot be trained on."""
    for kind in ("videos", "audios", "tools"):
        if kind in cells:
            raise VsxError(f"it has {kind}, and only images and text are read")
    if str(cells.get("label")).lower() == "false":
        raise VsxError(
            "its label is false, which in KTO data marks a bad answer. Unpaired preferences are not read: "
            "give `chosen` and `rejected`, or rename the column if it means something else"
        )
    turns, rejected = _Reader(info).turns(cells)
    if "system" in cells and turns[0].role != "system":
        turns.insert(0, Said("system", text_of(cells["system"], "system")))
    _check_order(turns)
    conversation = Conversation(turns, _images(cells, turns), rejected)
    is_llava = not info and "messages" in cells and "images" not in cells and len(conversation.images) == 1
    return replace(conversation, turns=list(map(_image_first, turns))) if is_llava else conversation


class _Reader:
    def __init__(self, info: DatasetInfo | None) -> None:
        def tags(name: str, *usual: str) -> list[str]:
            return [*filter(None, [info.tag(name) if info else None]), *usual]

        self._role_keys = tags("role", "role", "from")
        self._content_keys = tags("content", "content", "value")
        self._roles = _ROLES | {tag.lower(): role for role in _ROLES.values() for tag in tags(role)}
        self._tool_roles = {tag.lower() for tag in (*tags("function"), *tags("observation"), *_TOOL_ROLES)}

    def turns(self, cells: Mapping[str, Any]) -> tuple[list[Said], list[str]]:
        """All turns up to the last right answer, and the wrong answers to the last question."""
        if "messages" in cells:
            prompt = self._messages(written_value(cells["messages"], "the conversation"))
        elif "instruction" in cells or "input" in cells:
            prompt = _instruction(cells)
        else:
            prompt = _unlearnt(self._cell(cells, "prompt", "user")) if "prompt" in cells else []
        if "chosen" not in cells and "rejected" not in cells:
            ending = next((name for name in ("completion", "output") if name in cells), None)
            is_whole = ending is None or ("messages" in cells and prompt[-1].role == "assistant")
            return prompt + ([] if is_whole else self._cell(cells, str(ending), "assistant")), []
        chosen, rejected = (self._cell(cells, name, "assistant") for name in ("chosen", "rejected"))
        if chosen[:-1] != rejected[:-1] or rejected[-1].role != "assistant":
            raise VsxError("chosen and rejected must be the same but for the assistant's last turn")
        if not prompt and chosen[0].role == "assistant":
            raise VsxError("it has no prompt. Give the question apart from `chosen` and `rejected`")
        # TRL's implicit prompt: both hold the whole conversation.
        earlier = chosen[:-1] if chosen[0].role != "assistant" else prompt + chosen[:-1]
        return [*_unlearnt(earlier), chosen[-1]._replace(is_answer=True)], [rejected[-1].text]

    def _cell(self, cells: Mapping[str, Any], name: str, role: str) -> list[Said]:
        """A cell that holds plain text, one message or several."""
        value = cells.get(name)
        if isinstance(value, str) and _WRITTEN_MESSAGES.match(value):
            value = written_value(value, name)
        return self._messages(value) if isinstance(value, list | dict) else [_said(role, value, name)]

    def _messages(self, value: Any) -> list[Said]:
        if isinstance(value, dict):
            # Hugging Face's `datasets` can store a list of objects as an object of lists.
            is_columnar = all(isinstance(column, list) for column in value.values())
            rows = zip(*value.values(), strict=False) if is_columnar else [value.values()]
            value = [dict(zip(value, row, strict=True)) for row in rows]
        if not (isinstance(value, list) and value and all(isinstance(one, dict) for one in value)):
            raise VsxError("a conversation should be a list of messages, each with a role and its content")
        if len(value) > MAX_TURNS:
            raise VsxError(f"it has {len(value):,} turns; the limit is {MAX_TURNS}")
        said = [self._message(one, f"turn {number}") for number, one in enumerate(value, 1)]
        return [one for one in said if one.text or one.role != "system"]

    def _message(self, message: Mapping[str, Any], name: str) -> Said:
        written, content = _first(message, self._role_keys), _first(message, self._content_keys)
        spelling = str(written).strip().lower()
        if spelling in self._tool_roles or not is_blank(message.get("tool_calls")):
            raise VsxError("it uses tools, and only images and text are read")
        if not (role := self._roles.get(spelling)):
            found = f"the role {str(written)[:40]!r}" if written else "no `role` or `from`"
            raise VsxError(
                f"{name} has {found}. The roles are {', '.join(self._roles)}; "
                "the tags in a dataset_info.json can name others"
            )
        if role == "system" and is_blank(content):
            return Said(role, "")
        said = _from_parts(role, content, name) if isinstance(content, list) else _said(role, content, name)
        # OpenAI's and LLaMA-Factory's ways to keep a turn out of the loss.
        return said._replace(is_answer=False) if _first(message, ["weight", "loss_weight"]) == 0 else said


def _first(values: Mapping[str, Any], keys: list[str]) -> Any:
    """Parquet gives every message all the keys that any has, with nulls."""
    return next((values[key] for key in keys if values.get(key) is not None), None)


def _said(role: str, content: Any, name: str) -> Said:
    if isinstance(content, str) and (found := re.search("<(video|audio)>", content)):
        raise VsxError(f"it has {found[1]}s, and only images and text are read")
    return Said(role, text_of(content, name, marks=role == "user"), is_answer=role == "assistant")


def _from_parts(role: str, parts: list[Any], name: str) -> Said:
    pieces, images = [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else type(part).__name__
        if kind == "text":
            pieces.append(str(_first(part, ["text", "value"]) or ""))
        elif kind in ("image", "image_url"):
            image = _first(part, ["image", "image_url", "url", "path", "value"])
            images.append(image.get("url", image) if isinstance(image, dict) else image)
            pieces.append(IMAGE_MARK)
        else:
            raise VsxError(f"{name} has a part of type {str(kind)[:40]}, and only images and text are read")
    return _said(role, "".join(pieces), name)._replace(images=tuple(images))


def _instruction(cells: Mapping[str, Any]) -> list[Said]:
    """Alpaca's layout, whose earlier answers are learnt too."""
    pairs = written_value(cells.get("history", []), "history")
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise VsxError("history should be a list of [question, answer] pairs")
    earlier = [
        _said(role, text, "a turn of history")
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    asked = "\n".join(str(cells[name]) for name in ("instruction", "input") if name in cells)
    return [*earlier, _said("user", asked, "instruction")]


def _unlearnt(turns: list[Said]) -> list[Said]:
    return [turn._replace(is_answer=False) for turn in turns]


def _check_order(turns: list[Said]) -> None:
    if len(turns) > MAX_TURNS:
        raise VsxError(f"it has {len(turns):,} turns; the limit is {MAX_TURNS}")
    skipped = int(turns[0].role == "system")
    for place, turn in enumerate(turns[skipped:]):
        if turn.role != (wanted := ("user", "assistant")[place % 2]):
            raise VsxError(f"turn {place + skipped + 1} is the {turn.role}'s, where the {wanted}'s is due")
    if turns[-1].role != "assistant":
        raise VsxError("its last question has no answer")
    if not any(turn.is_answer for turn in turns):
        raise VsxError("every answer in it has the weight 0")


def _images(cells: Mapping[str, Any], turns: list[Said]) -> list[Any]:
    listed = images_of(cells["images"]) if "images" in cells else images_of(cells.get("image"), one=True)
    inline = [image for turn in turns for image in turn.images]
    if all(image is None for image in inline):
        return listed
    if inline.count(None) != len(listed):
        raise VsxError("it gives images both within its messages and in a column; keep one of the two")
    rest = iter(listed)
    return [next(rest) if image is None else image for image in inline]


def _image_first(turn: Said) -> Said:
    """LLaVA's training moves a turn's one mark to its start. Its files have it before or after at random."""
    if IMAGE_MARK not in turn.text or turn.images:
        return turn
    return turn._replace(
        text=IMAGE_MARK * turn.text.count(IMAGE_MARK) + turn.text.replace(IMAGE_MARK, "").strip()
    )
