"""Where questions are, and what their file does not say about them."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    Strict,
    Tag,
    field_validator,
    model_validator,
)

from vsx_ray.config.section import Section


class DataSource(Section):
    """A bare path or URI stands for `{data: ...}`."""

    data: str
    # For rows that name none: one for all their images, or one for each in order.
    sensor: str | Annotated[tuple[str, ...], Strict(False)] | None = None
    # The folder that image paths start from, if it is not the file's own.
    image_root: str | None = None
    split: str | None = None
    # What becomes of a conversation that shows no image.
    text_only: Literal["refuse", "skip"] = "refuse"

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else value

    @field_validator("sensor")
    @classmethod
    def _one_or_several(cls, value: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        names = tuple(value.split("+")) if isinstance(value, str) else value
        return (names[0] if len(names) == 1 else names) if names else None

    def __str__(self) -> str:
        return self.data + (f" ({self.split})" if self.split else "")


def _distinct(sources: list[DataSource]) -> list[DataSource]:
    for place, source in enumerate(sources):
        if source in sources[:place]:
            raise ValueError(f"{source} is listed twice")
    return sources


def _as_written(sources: list[DataSource]) -> list[Any]:
    blocks = [source.model_dump(mode="json", exclude_defaults=True) for source in sources]
    return [block["data"] if len(block) == 1 else block for block in blocks]


# The members of a union that `form_of` tells apart, so that an error speaks only of the form that was written.
OnePath = Annotated[str, Field(min_length=1), Tag("str")]
SourceList = Annotated[
    list[DataSource],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(_distinct),
    PlainSerializer(_as_written),
    Tag("list[source]"),
]


def form_of(value: Any) -> str:
    return "list[source]" if isinstance(value, list | dict | DataSource) else "str"


def share_or_form_of(value: Any) -> str:
    return "float" if isinstance(value, float) else form_of(value)


def sources_of(value: str | list[DataSource]) -> tuple[DataSource, ...]:
    return (DataSource(data=value),) if isinstance(value, str) else tuple(value)
