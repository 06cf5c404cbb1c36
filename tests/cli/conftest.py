import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from lr_jax.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def get_column(self, name):
        assert self.status == 0, self.err
        return [row[name] for row in csv.DictReader(io.StringIO(self.out))]

    def get_numbers(self, name):
        return np.array([cell or "nan" for cell in self.get_column(name)], float)

    def is_rejected(self, cause):
        return (self.status, self.out, self.err.count("\n")) == (2, "", 1) and cause in self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty directory. Arguments after the first are passed whole."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return CommandResult(main([*line.split(), *map(str, more)]), *capsys.readouterr())

    return run


@pytest.fixture
def loans(cli):
    """The frame that loans.csv holds."""
    rng = np.random.default_rng(0)
    x, home = rng.normal(size=120).round(3), rng.choice(["own", "rent"], 120)
    late = np.where(x + (home == "rent") + rng.logistic(size=120) > 0.5, "yes", "no")
    frame = pd.DataFrame({"x": x, "home": home, "late": late})
    frame.to_csv("loans.csv", index=False)
    return frame


@pytest.fixture
def model(cli, loans):
    assert cli("fit loans.csv --target late --out model.json").status == 0
    return Path("model.json")
