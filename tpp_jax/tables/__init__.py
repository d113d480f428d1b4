"""Answers for every user of a file, as pandas frames in the file's own ids, labels and dates.

A path or a frame is read as the training data was. A bare number as a duration is in the file's own unit.
"""

import inspect

from tpp_jax.tables.backtest_table import backtest as backtest
from tpp_jax.tables.chance_table import chance as chance
from tpp_jax.tables.embed_table import embed as embed
from tpp_jax.tables.forecast_table import forecast as forecast
from tpp_jax.tables.predict_table import predict as predict
from tpp_jax.tables.sample_table import sample as sample
from tpp_jax.tables.score_table import score as score
from tpp_jax.tables.users_table import users as users

__all__ = [name for name, value in globals().items() if inspect.isfunction(value)]
