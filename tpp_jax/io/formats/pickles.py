"""EasyTPP's pickles, such as `{"dev": [[event, ...], ...]}`, opened without running any code in them."""

import pickle
from typing import NoReturn

import pyarrow as pa

from tpp_jax.errors import InputError
from tpp_jax.io.formats.base import InputFile, Source, table_source

_SPLIT_KEYS = (("train",), ("dev", "valid", "validation"), ("test",))  # The keys that each split may have
_FIELDS = ("time_since_last_event", "type_event")  # What is read of each event


class _PlainUnpickler(pickle.Unpickler):
    """Loads only plain data. A pickle can reach classes and functions only through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it needs {module}.{name}, and only plain data is loaded")


def open_pickle(file: InputFile) -> Source:
    """One sequence a row. Of several splits in one pickle, the one for which it was given is read."""
    path = file.path
    try:
        with open(path, "rb") as stream:
            content = _PlainUnpickler(stream, encoding="latin-1").load()
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise InputError(f"{path} cannot be unpickled: {error}. Save the sequences as JSON Lines.") from None
    try:
        present = [key for keys in _SPLIT_KEYS for key in keys if content.get(key)]
        (chosen,) = present if len(present) == 1 else set(present) & set(_SPLIT_KEYS[file.split])
        sequences = content[chosen]
        table = pa.table({key: [[event[key] for event in events] for events in sequences] for key in _FIELDS})
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"{path} is not an EasyTPP pickle: it must map train, dev or test to lists of events, "
            "each with time_since_last_event and type_event."
        ) from None
    notes = []
    if others := " and ".join(key for key in present if key != chosen):
        notes.append(
            f"{path} also holds {others}, which is read only if the file is given as that split too."
        )
    return table_source(file, table, notes=notes)
