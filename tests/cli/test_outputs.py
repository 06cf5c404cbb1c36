import os
import signal
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lr_jax import cli as cli_package
from lr_jax.cli import outputs


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("fit loans.csv --target late --out other.csv", "other.csv", b"a,b\n1,2\n"),
        ("fit loans.csv --target late --out other.json", "other.json", b'{"a": 1}'),
        ("fit loans.csv --target late --plots .", "roc.png", b"a,b\n1,2\n"),
        ("predict model.json loans.csv --out m2", "m2", b'{"format": "lr_jax model"}'),
        ("predict model.json loans.csv --out book", "book", b"PK\x03\x04"),
        ("predict model.json loans.csv --out t.parquet", "t.parquet", b"a,b\n1,2\n"),
    ],
)
def test_file_of_another_kind_is_not_replaced(cli, model, command, name, content):
    Path(name).write_bytes(content)
    assert cli(command).is_rejected("is not replaced")
    assert Path(name).read_bytes() == content


def test_dev_stdout_is_written_as_a_stream(cli, model):
    command = "predict model.json loans.csv"
    assert cli(f"{command} --out /dev/stdout") == cli(f"{command} --out -") == cli(command)


def test_sigterm_deletes_partial_output(cli, model, monkeypatch):
    def terminate_after_first_batch(tables, separator):
        yield b"partial"
        signal.raise_signal(signal.SIGTERM)

    before = set(Path().iterdir())
    monkeypatch.setattr(outputs, "_encode_delimited", terminate_after_first_batch)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        cli_package.install_signal_handlers()
        with pytest.raises(SystemExit, match="143"):
            cli("predict model.json loans.csv --out scored.csv")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert set(Path().iterdir()) == before


def test_closed_streams_give_clean_output(cli, model, monkeypatch):
    Path("new.csv").write_text("x,home\n1,own\n,\n2,own\n")
    expected = cli("predict model.json new.csv")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        actual = cli("predict model.json new.csv")
    assert expected.err and actual == (0, expected.out, "")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert cli("predict model.json new.csv").is_rejected("standard output is closed")
        assert cli("fit loans.csv --target late --out m.json").status == 0


def test_kept_numbers_are_not_escaped(cli, model):
    Path("new.csv").write_text("k,x,home\n-1e-05,1,own\n-.5,1,own\n-1+2,1,own\n")
    assert cli("predict model.json new.csv --keep k").get_column("k") == ["-1e-05", "-.5", "'-1+2"]


def test_kept_parquet_columns_are_as_stored(cli, model):
    numbers = [Decimal(10**37 + i) for i in (1, 2)]
    uuids = [uuid.UUID(int=i) for i in (1, 2)]
    columns = {
        "number": pa.array(numbers, pa.decimal128(38, 0)),
        "uuid": pa.array([value.bytes for value in uuids], pa.uuid()),
        "small": pa.array([0.1, 2], pa.float32()),
    }
    pq.write_table(pa.table(columns | {"x": [1, 2], "home": ["own"] * 2}), "new.parquet")
    output = cli(command := "predict model.json new.parquet --keep number,uuid,small")
    assert output.get_column("number") == list(map(str, numbers))
    assert output.get_column("uuid") == list(map(str, uuids))
    assert output.get_column("small") == ["0.1", "2"]
    assert cli(f"{command} --out p.parquet").status == 0
    assert pq.read_table("p.parquet", columns=list(columns)).equals(pa.table(columns))


def test_piped_input_is_read_once(cli, model, monkeypatch):
    expected = cli("predict model.json loans.csv --keep x")
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as pipe:  # noqa: PTH123
        pipe.write(Path("loans.csv").read_bytes())
    with open(read_end):  # noqa: PTH123
        assert cli(f"predict model.json /dev/fd/{read_end} --keep x") == expected
    with Path("loans.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert cli("fit - --target late --columns x --json").json["n"] == 120
