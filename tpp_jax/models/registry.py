"""The built-in decoders and parts by name. A new one is a file, and a line here."""

import pkgutil
from typing import TypeVar

from tpp_jax.errors import InputError

_Base = TypeVar("_Base")

# Each class is named from this package, in the form in which a user names their own.
DECODERS = {
    "stream": "decoders.stream:Stream",
    "hazard": "decoders.hazard:Hazard",
    "lognormal": "decoders.lognormal:LogNormal",
    "nhp": "decoders.nhp:NHP",
    "rmtpp": "decoders.rmtpp:RMTPP",
    "ssm": "decoders.ssm:StateSpace",
    "thp": "decoders.thp:THP",
    "attnhp": "decoders.attnhp:AttNHP",
    "hawkes": "decoders.hawkes:Hawkes",
}
HISTORIES = {
    "linear": "histories.linear:GatedLinearRecurrence",
    "residual": "histories.residual:ResidualRecurrence",
    "gru": "histories.gru:GRU",
    "lstm": "histories.lstm:LSTM",
    "plain": "histories.plain:Plain",
}
TIME_LAWS = {
    "visits": "time_laws.visits:Visits",
    "steps": "time_laws.steps:Steps",
    "hazard": "time_laws.hazard:LinearHazard",
    "lognormal": "time_laws.lognormal:LogNormalGaps",
}
MARK_LAWS = {
    "softmax": "mark_laws.softmax:Softmax",
    "copying": "mark_laws.copying:Copying",
    "tied": "mark_laws.tied:Tied",
    "grouped": "mark_laws.grouped:Grouped",
    "repurchase": "mark_laws.repurchase:Repurchase",
    "baskets": "mark_laws.baskets:BasketCopying",
}
AMOUNT_LAWS = {
    "mixture": "amount_laws.mixture:LogNormalAmounts",
}

BY_SETTING = {
    "decoder": DECODERS,
    "cell": HISTORIES,
    "time_law": TIME_LAWS,
    "mark_law": MARK_LAWS,
    "amount_law": AMOUNT_LAWS,
}


def find_class(setting: str, name: str, base: type[_Base]) -> type[_Base]:
    """The subclass of `base` that a setting under `model` names: a built-in name, or `module:Class`."""
    built_in = BY_SETTING[setting]
    if name in built_in:
        return pkgutil.resolve_name(f"{__package__}.{built_in[name]}")
    if ":" not in name:
        choices = ", ".join(built_in)
        raise InputError(f"model.{setting} is {name!r}: choose one of auto, {choices}, or module:Class.")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"model.{setting} {name!r} cannot be imported ({error}): check PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        kind = base.__name__
        raise InputError(
            f"model.{setting} {name!r} is not of the right kind: subclass tpp_jax.extend.{kind}."
        )
    return found
