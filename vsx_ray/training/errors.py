"""Failures of training that a scheduler treats in a way of their own. Loads no torch."""

from vsx_ray.errors import VsxError


class Diverged(VsxError):
    """The loss, the weights or the validation figures stopped being finite: the settings are bad."""


class PassTooLarge(Exception):
    """A ZeRO-3 worker ran out of memory while the others waited for it, so their group is lost.

    Start the job again on new workers, with `changes` made to its resources. It continues from its checkpoint.
    """

    def __init__(self, pass_tokens: int) -> None:
        super().__init__(pass_tokens)
        self.changes = {"pass_tokens": pass_tokens, "activation_checkpointing": True}

    def __str__(self) -> str:
        return f"Training ran out of memory, and needs passes of at most {self.args[0]} tokens."
