"""Every section of the config is checked alike."""

from dataclasses import dataclass, fields

import numpy as np
import pytest

from tpp_jax import Config, InputError, ModelConfig
from tpp_jax.settings import build


@pytest.mark.parametrize("section", fields(Config), ids=lambda section: section.name)
def test_no_setting_takes_a_value_of_another_type(section):
    for setting in fields(section.type):
        wrong = {bool: ["no", 2, None], int: [True, 1.5, "1", -1], float: [True, "1", np.nan], str: [1, None]}
        for value in wrong.get(setting.type, []):
            with pytest.raises(InputError, match=f"{section.name}.{setting.name} is"):
                section.type(**{setting.name: value})


def test_numpy_s_values_become_plain_ones():
    config = ModelConfig(hidden_size=np.int64(8), copy=0)
    assert type(config.hidden_size) is int and config.copy is False


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"trian": {}}, "There is no setting trian. Did you mean train?"),
        ({"train": {"epocs": 3}}, "There is no setting train.epocs. Did you mean train.epochs?"),
        ({"train": 3}, "`train` must be a dict of settings or a TrainConfig."),
        ({"train": {"epochs": [3]}}, "train.epochs is [3]: give a whole number."),
        ({"train": {"shards": "null"}}, "train.shards is 'null': give a whole number."),
        ({"train": {"seed": -1}}, "train.seed is -1: give a whole number of 0 or more."),
        ({"data": {"split": "user"}}, "data.split is 'user': choose one of 'users', 'time'."),
        ({"data": {"window": True}}, "data.window is True: give a number or text."),
    ],
)
def test_a_mistake_is_named_in_one_line(sections, message):
    with pytest.raises(InputError) as refusal:
        Config.from_dict(sections)
    assert str(refusal.value) == message


def test_accepted_values_are_not_converted():
    data = Config.from_dict({"data": {"window": 10, "start": "10", "user": "null"}}).data
    assert repr((data.window, data.start, data.user)) == "(10, '10', 'null')"


@dataclass(frozen=True)
class Own:
    depth: int
    decay: "float | None" = 0.5


def test_a_user_s_own_dataclass_is_filled_in_and_checked():
    assert build(Own, {"depth": 2, "decay": 1}, "own.") == Own(2, 1)
    mistakes = {
        "own.depth has no default": {},
        "Did you mean own.decay": {"depth": 2, "decai": 1},
        "own.decay is 'fast': give a number": {"depth": 2, "decay": "fast"},
    }
    for message, values in mistakes.items():
        with pytest.raises(InputError, match=message):
            build(Own, values, "own.")
