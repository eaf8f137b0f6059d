"""How far a number in a reply may be from the right one."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator


def tolerance_text(value: Any) -> str:
    """An amount such as `0.5`, or a share of the right answer such as `5%`. Raises ValueError for all else."""
    found = re.fullmatch(r"±?\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%?)", str(value).strip())
    if not found:
        raise ValueError("a tolerance is an amount such as 0.5, or a share of the right answer such as 5%")
    return f"{Decimal(found[1]).normalize():f}{found[2]}"


def allowed_error(tolerance: str, right: Decimal) -> Decimal:
    amount = Decimal(tolerance.removesuffix("%") or 0)
    return abs(right) * amount / 100 if tolerance.endswith("%") else amount


Tolerance = Annotated[str, BeforeValidator(tolerance_text)]
