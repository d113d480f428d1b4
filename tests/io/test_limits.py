"""Input past a limit is refused for the right reason, and input below it is read."""

import contextlib
import gzip
import signal
import struct
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from flax import nnx

from tpp_jax import InputError, load_events
from tpp_jax.events import limits
from tpp_jax.events.features import Feature
from tpp_jax.io.formats.sheet_extents import Extent, sheet_extents
from tpp_jax.io.sources import database
from tpp_jax.models.layers.features import FeatureEmbedding


def workbook(path, cell, value="stray", number_format="General", sheet="Log"):
    with xlsxwriter.Workbook(path) as book:
        log = book.add_worksheet("Log")
        log.write_column("A1", ["time", 1, 2])
        log.write_blank("XFD9000", None, book.add_format({"bg_color": "red"}))
        other = log if sheet == "Log" else book.add_worksheet(sheet)
        other.write(cell, value, book.add_format({"num_format": number_format}))
    return path


def archive(path, parts):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return path


def test_a_stray_cell_is_refused_only_if_the_sheet_that_is_read_would_be_huge(tmp_path):
    path = tmp_path / "log.xlsx"
    with pytest.raises(InputError, match=r"'Notes' has 1 values but reaches to XFD400.*limit of 5,000,000"):
        load_events(workbook(path, "XFD400", sheet="Notes"))
    assert load_events(path, sheet="Log").summary()["events"] == 2
    assert load_events(workbook(path, "XFD2")).summary()["events"] == 2


def test_the_extent_of_an_opendocument_sheet_counts_repeated_rows_and_cells(tmp_path):
    value = '<table:table-cell office:value-type="float" office:value="1"/>'
    gap = '<table:table-cell table:number-columns-repeated="16383"/>'
    quiet = f'<table:table-row table:number-rows-repeated="4998">{gap}</table:table-row>'
    first, last = (f"<table:table-row>{cells}</table:table-row>" for cells in (value + gap, gap + value))
    content = f'<table:table table:name="Log">{first}{quiet}{last}{quiet}</table:table>'
    with pytest.raises(InputError, match="'Log' has 2 values but reaches to XFD5000"):
        load_events(archive(tmp_path / "log.ods", {"content.xml": content}))


def test_the_extent_of_a_binary_sheet(tmp_path):
    def links(kind, target):
        return f'<Relationships><Relationship Id="r" Type="x/{kind}" Target="{target}"/></Relationships>'

    def record(kind, content):
        return kind + bytes([len(content)]) + content

    texts = b"".join(struct.pack("<I", len(text)) + text.encode("utf-16-le") for text in ("r", "Log"))
    row, number, blank = b"\0", b"\5", b"\1"
    cells = [(row, 0), (number, 0), (row, 4999), (number, 700), (blank, 9000)]
    parts = {
        "_rels/.rels": links("officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": links("worksheet", "/xl/sheet.bin"),
        "xl/workbook.bin": record(b"\x9c\1", bytes(8) + texts),
        "xl/sheet.bin": b"".join(record(kind, struct.pack("<I12x", place)) for kind, place in cells),
    }
    assert sheet_extents(archive(tmp_path / "log.xlsb", parts), bool) == {"Log": Extent(5000, 701, 2)}


@pytest.mark.parametrize(("days", "message"), [(1e15, "'Log' is formatted as a duration"), (-1e15, "as CSV")])
def test_a_huge_duration_is_refused(days, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_events(workbook(tmp_path / "log.xlsx", "B2", days, "[h]:mm:ss"))


def test_a_cell_of_three_megabytes_is_read(tmp_path):
    (path := tmp_path / "log.csv").write_text(f'time,mark,note\n1,a,"{"x, " * 10**6}"\n2,b,\n')
    assert load_events(path).sequences.labels == ("a", "b")


@pytest.mark.parametrize("rows_before", [1, 300])
def test_a_line_past_the_limit_is_refused_before_its_end_is_read(rows_before, tmp_path):
    text = b"time,note\n" + b"1,a\n" * rows_before + b"2," + b"x" * (limits.MAX_ROW_BYTES + 2**21)
    cut_short = gzip.compress(text, 1)[:-8]  # Reading it to its end would give another error.
    (path := tmp_path / "log.csv.gz").write_bytes(cut_short)
    with pytest.raises(InputError, match=f"line {rows_before + 2} is longer than the limit of 16 MB"):
        load_events(path)


def test_a_header_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text(f"time,{'x' * limits.MAX_HEADER_LENGTH},mark\n1,,a\n")
    with pytest.raises(InputError, match=r"line 1 gives the columns.*100,000 characters"):
        load_events(path)


def test_many_features_are_read():
    names = [f"f{n}" for n in range(60)]
    log = pd.DataFrame([range(60)], columns=names).assign(time=1)
    details = load_events(log, features=names).sequences.details
    assert [details[f"feature {name}"][0].as_py() for name in names] == list(map(str, range(60)))


def test_all_features_start_from_one_random_draw():
    features = (Feature("size", knots=(1, 2, 3)), Feature("tier", values=("gold", "plain"))) * 30
    traced = jax.make_jaxpr(lambda: FeatureEmbedding(features, 2, nnx.Rngs(0), 1.0).table[...])()
    assert str(traced).count("random_fold_in") == 1


def test_too_many_features_are_refused():
    names = [f"f{n}" for n in range(limits.MAX_FEATURES + 1)]
    log = pd.DataFrame(np.ones((1, len(names))), columns=names).assign(time=1)
    with pytest.raises(InputError, match="1,001 features, above the limit of 1,000"):
        load_events(log, features=names)


def interrupted_query():
    """What DuckDB does on Ctrl-C. A real query would have to run for seconds to be sure of the signal."""
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    raise RuntimeError("Query interrupted")


def test_ctrl_c_in_a_query_stays_a_keyboard_interrupt():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    try:
        with pytest.raises(KeyboardInterrupt), database():
            interrupted_query()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
