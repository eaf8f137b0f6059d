"""`vsx.json` in an adapter's folder: the base and the picture rules that it was trained with."""

from pathlib import Path

from pydantic import BaseModel

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display
from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_folder import AdapterFolder
from vsx_ray.models.families import FAMILIES
from vsx_ray.storage import Location

_FILE = "vsx.json"


class Provenance(BaseModel):
    model: ModelSettings
    displays: dict[str, Display]
    # The base's `model_type`, if a plugin has its family. Without that, it would be loaded or prompted otherwise.
    plugin_family: str | None = None

    @classmethod
    def stored(cls, adapter: Location) -> Provenance | None:
        """None for an adapter from another trainer."""
        if not (adapter / _FILE).exists():
            return None
        try:
            return cls.model_validate((adapter / _FILE).read_record(), strict=False)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise VsxError(f"{adapter / _FILE} is damaged: {error}") from None

    @classmethod
    def read(cls, adapter: Location, base: str | None = None) -> Provenance:
        """Of any LoRA adapter. `base` is where the user says that its base is, in place of the recorded name.

        Another trainer notes only its base's name. Such an adapter gets that base unquantised, as in PEFT.
        """
        if made := cls.stored(adapter):
            moved = {"name": base, "revision": None} if base else {}
            return made.model_copy(update={"model": made.model.model_copy(update=moved)})
        folder = AdapterFolder.read(adapter)
        if not (name := base or folder.base):
            raise VsxError(f"The adapter {adapter} does not name its base. Name it with --base.")
        if not base and Path(name).is_absolute() and not Path(name).is_dir():
            raise VsxError(
                f"The adapter {adapter} was made for {name}, which is not on this machine. "
                "Name that model's folder or hub name with --base."
            )
        revision = None if base else folder.config.get("revision")
        return cls(model=ModelSettings(name=name, revision=revision, quantization="none"), displays={})

    def require_family(self, adapter: Location) -> None:
        if self.plugin_family and self.plugin_family not in FAMILIES:
            raise VsxError(
                f"{adapter} was trained with a plugin's family for {self.plugin_family}. "
                "Name that file with --plugin, or in Python call api.register_family first."
            )

    def write(self, adapter: Location) -> None:
        (adapter / _FILE).write_record(
            self.model_dump(mode="json", exclude=None if self.plugin_family else {"plugin_family"})
        )
