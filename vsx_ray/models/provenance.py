"""`vsx.json` in an adapter's folder: the base and the picture rules that it was trained with."""

from pydantic import BaseModel

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display
from vsx_ray.errors import VsxError
from vsx_ray.models.families import FAMILIES
from vsx_ray.storage import Location

_FILE = "vsx.json"


class Provenance(BaseModel):
    model: ModelSettings
    displays: dict[str, Display]
    # The base's `model_type`, if a plugin has its family. Without that, it would be loaded or prompted otherwise.
    plugin_family: str | None = None

    @classmethod
    def read(cls, adapter: Location) -> "Provenance":
        if not (adapter / _FILE).exists():
            raise VsxError(
                f"{adapter} is not an adapter from a sweep: it has no {_FILE}. cells.csv lists them."
            )
        return cls.model_validate((adapter / _FILE).read_record(), strict=False)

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
