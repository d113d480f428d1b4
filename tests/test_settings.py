"""Every section of the config is checked alike."""

from dataclasses import fields

import numpy as np
import pytest

from tpp_jax import Config, InputError, ModelConfig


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
