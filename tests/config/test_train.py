import pytest
from pydantic import ValidationError

from vsx_ray.config.train import TrainSettings


@pytest.mark.parametrize("key", [{"patience": 2}, {"validate_every": 5}, {"keep": "best"}])
def test_stopping_keys_need_a_validation_set(key):
    with pytest.raises(ValidationError, match=rf"{next(iter(key))}.* without train\.validation"):
        TrainSettings(data="a", **key)
    assert TrainSettings(data="a", validation=0.1, **key).validation == 0.1


@pytest.mark.parametrize("value", [15, 0, 1.0, -0.1, True, "", [], float("nan")])
def test_validation_is_a_share_or_a_source(value):
    with pytest.raises(ValidationError, match="between 0 and 1") as refusal:
        TrainSettings(data="a", validation=value)
    assert refusal.value.error_count() == 1


def test_workers_beyond_the_batch_are_not_used():
    assert [TrainSettings(data="a", batch_size=4).workers(wanted) for wanted in (1, 4, 8)] == [1, 4, 4]
