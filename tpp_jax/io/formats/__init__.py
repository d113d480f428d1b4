"""The file formats, one in each module, and the registry that chooses among them by a file's suffix.

A format is a function from an `InputFile` to a `Source`. Both are in `base.py`, and `pickles.py` is a short
example. Its module is imported only when such a file is read.
"""

FORMATS = {
    ".json": "tpp_jax.io.formats.json_records:open_json",
    ".jsonl": "tpp_jax.io.formats.json_records:open_json",
    ".ndjson": "tpp_jax.io.formats.json_records:open_json",
    ".parquet": "tpp_jax.io.formats.parquet:open_parquet",
    ".pq": "tpp_jax.io.formats.parquet:open_parquet",
    ".pickle": "tpp_jax.io.formats.pickles:open_pickle",
    ".pkl": "tpp_jax.io.formats.pickles:open_pickle",
    ".ods": "tpp_jax.io.formats.workbooks:open_workbook",
    ".xls": "tpp_jax.io.formats.workbooks:open_workbook",
    ".xlsb": "tpp_jax.io.formats.workbooks:open_workbook",
    ".xlsm": "tpp_jax.io.formats.workbooks:open_workbook",
    ".xlsx": "tpp_jax.io.formats.workbooks:open_workbook",
    ".xes": "tpp_jax.io.formats.xes:open_xes",
}
"""Maps a suffix in lower case to the `module:function` that opens such files."""

# Delimited text goes by many suffixes, so it takes every file that no other format claims.
DEFAULT_FORMAT = "tpp_jax.io.formats.text_tables:open_text"
