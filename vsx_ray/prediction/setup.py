"""All that decides an adapter's answers: its base, its display rules, and how it was scored. Loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.config.yaml_input import read_yaml
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError, did_you_mean, some
from vsx_ray.models.provenance import Provenance
from vsx_ray.prediction.scorings import Asking, Scoring, find_scorings
from vsx_ray.storage import Location

# The length of a reply to a question without options, unless the user gives one.
FREE_REPLY_TOKENS = 128


@dataclass(frozen=True)
class Setup:
    # None for a base by itself.
    adapter: Location | None
    model: ModelSettings
    # The display rule of each sensor that it was trained on.
    trained: dict[str, Display]
    scorings: Sequence[Scoring]
    asking: Asking
    # A YAML file whose sensors replace the adapter's.
    sensors_file: str | None = None
    # Whether a sensor that is declared nowhere gets the default rule, or is taken for a slip of the hand.
    takes_any_sensor: bool = False

    @classmethod
    def of(
        cls,
        adapter: Location,
        asking: Asking,
        sensors_file: str | None = None,
        base: str | None = None,
        scorings: Sequence[Scoring] | None = None,
    ) -> Setup:
        """`scorings` take the place of the adapter's own records."""
        scorings = find_scorings(adapter) if scorings is None else scorings
        # Another trainer's adapter may never have been scored. It is then asked as a sweep would ask it.
        if not (scorings or asking.protocol or Provenance.stored(adapter)):
            asking = replace(asking, protocol=EvalSettings.model_fields["protocol"].default)
        models = [one.model for one in scorings if one.model]
        if any(model != models[0] for model in models):
            cells = some(list(dict.fromkeys(one.cell for one in scorings)))
            raise VsxError(f"{adapter} was scored with several `model` blocks, in the cells {cells}.")
        made = Provenance.read(adapter, base or (models[0]["name"] if models else None))
        made.require_family(adapter)
        model = ModelSettings.model_validate(models[0] | {"name": made.model.name}) if models else made.model
        # An adapter names the weights that it needs; how to compute with them is for this machine to say.
        dtype = "auto" if model.weight_dtype == "bfloat16" else model.dtype
        model = model.model_copy(update={"dtype": dtype})
        return cls(adapter, model, made.displays, scorings, asking, sensors_file)

    def for_choices(self, shuffles: bool = False) -> EvalSettings:
        return self.asking.settled(self.scorings, shuffles)

    def for_free_replies(self, as_scored: bool = False) -> EvalSettings:
        """As in training, with the picture first. `as_scored` is for the questions of a benchmark."""
        asking = replace(self.asking, protocol="generate", reading="strict")
        if as_scored:
            return asking.settled(self.scorings)
        return replace(asking, max_new_tokens=asking.max_new_tokens or FREE_REPLY_TOKENS).settled([])

    @cached_property
    def sensors(self) -> Sensors:
        """Those of the sweeps that scored it, then those that it was trained on, then the user's."""
        merged = {name: known[name] for known in self._sweeps_sensors for name in known}
        for name, display in self.trained.items():
            # From a dump, so that every key counts as given.
            whole = Display.model_validate(display.model_dump())
            merged[name] = merged.get(name, Sensor()).model_copy(update={"display": whole})
        return Sensors(merged | self._users_sensors)

    def displays(self, sensors: Sequence[str], images: int) -> tuple[Display | None, ...]:
        """The rule for each of a question's images, from one sensor or one for each. None if none is known."""
        names = [name for spelling in sensors for name in spelling.split("+")] or list(self.trained)
        if not sensors and len(names) > 1:
            raise VsxError(f"The adapter knows the sensors {some(names)}. Say which with --sensor.")
        if len(names) not in (0, 1, images):
            raise VsxError(f"There are {len(names)} sensors, but each question has {images} image(s).")
        rules = [self.display(name) for name in names]
        return tuple(rules) if len(rules) == images else (rules[0] if rules else None,) * images

    def display(self, sensor: str) -> Display:
        if sensor not in self.sensors and not self.takes_any_sensor:
            known = list(self.sensors)
            raise VsxError(
                f"There is no sensor {sensor!r}.{did_you_mean(sensor, known, quote=True)} "
                f"The adapter knows {some(known)}; declare another in a file given with --sensors."
            )
        name = self.sensors.canonical(sensor)
        rules = {known[name].display for known in self._sweeps_sensors}
        if len(rules) > 1 and name not in (*self.trained, *self._users_sensors):
            raise VsxError(
                f"The sweeps that scored this adapter show {name} images in different ways. "
                "Name the sweep file whose rule you want with --sensors."
            )
        return self.sensors[name].display

    @cached_property
    def _sweeps_sensors(self) -> list[Sensors]:
        blocks = {one.sweep: one.sensors for one in self.scorings}.values()
        return [Sensors({name: Sensor.model_validate(one) for name, one in own.items()}) for own in blocks]

    @cached_property
    def _users_sensors(self) -> dict[str, Sensor]:
        if self.sensors_file is None:
            return {}
        known = Sensors.from_file(self.sensors_file)
        return {known.canonical(name): known[name] for name in read_yaml(self.sensors_file)["sensors"] or ()}
