"""The `model.endpoint` block: a model behind an API."""

from vsx_ray.config.section import Section


class Endpoint(Section):
    url: str
