"""The outcome of one check."""

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

from vsx_ray.cluster.worker import describe
from vsx_ray.errors import VsxError
from vsx_ray.report.secrets import without_secrets


class Finding(NamedTuple):
    # A sweep would run after a warning, and not after a failure.
    status: Literal["ok", "warning", "FAILED"]
    subject: str
    text: str


def checked(subject: str, check: Callable[[], str], remedy: str, fatal: bool = True) -> Finding:
    """`check` returns what it found. Our own errors say what to do, and `remedy` says it for any other."""
    try:
        return Finding("ok", subject, check())
    except Exception as error:
        logging.getLogger(__name__).exception("The check of %s failed", subject)
        return failed(subject, error, remedy, fatal)


def failed(subject: str, error: Exception, remedy: str, fatal: bool = True) -> Finding:
    text = describe(error)
    if not isinstance(error, VsxError):
        text = f"{text.splitlines()[0].rstrip('.')}. {remedy}"
    return Finding("FAILED" if fatal else "warning", subject, without_secrets(text))
