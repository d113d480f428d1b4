"""EasyTPP's pickles, opened without running any code that they hold."""

import pickle
from typing import Any, NoReturn

from tpp_jax.errors import InputError

_SPLIT_KEYS = (("train",), ("dev", "valid", "validation"), ("test",))


class _PlainUnpickler(pickle.Unpickler):
    """A pickle reaches classes and functions only through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it needs {module}.{name}, and only plain data is loaded")


def read_pickle(path: str, split: int) -> tuple[Any, list[str]]:
    """An Arrow table with one sequence a row, and notes, from a pickle of `{"dev": [[event, ...], ...]}`."""
    import pyarrow

    try:
        with open(path, "rb") as file:
            content = _PlainUnpickler(file, encoding="latin-1").load()
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise InputError(f"{path} cannot be unpickled: {error}. Save the sequences as JSON Lines.") from None
    try:
        filled = [key for keys in _SPLIT_KEYS for key in keys if content.get(key)]
        # A pickle of several splits gives the one that it was named for.
        (key,) = filled if len(filled) == 1 else set(filled) & set(_SPLIT_KEYS[split])
        fields = ("time_since_last_event", "type_event")
        table = pyarrow.table(
            {f: [[event[f] for event in events] for events in content[key]] for f in fields}
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"{path} is not an EasyTPP pickle: it must map train, dev or test to lists of events, "
            "each with time_since_last_event and type_event."
        ) from None
    others = " and ".join(other for other in filled if other != key)
    note = f"{path} also holds {others}, which is read only if the file is named for that split too."
    return table, [note] if others else []
