"""A model reads new files as its training file was read."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(text):
    with open("data.txt", "w") as file:  # noqa: PTH123
        file.write(text)
    return "data.txt"


def fit_and_reload(data):
    lr.minimize(lr.Problem(data, "y", "quadratic", missing="drop")).save("model.json")
    return lr.load("model.json")


@pytest.mark.parametrize("open_file", [lr.read, lr.scan])
def test_model_keeps_decimal_mark_and_missing_values(open_file):
    path = write_file("x\ty\n1.000\t1\n2.000\t2\n-999\t7\n4.000\t4\n")
    fit = fit_and_reload(open_file(path, decimal=",", na=[-999]))
    assert fit.coef == pytest.approx([1e-3])
    for data in (lr.scan(path), lr.read(path, model=fit), {"x": [1000, 2000, -999, 4000]}):
        assert_allclose(fit.predict(data), [1, 2, np.nan, 4])
    with pytest.raises(ValueError, match="assumed to have the decimal mark '.'.*model=fit"):
        fit.predict(lr.read(path))


def test_unambiguous_file_overrides_the_decimal_mark_of_the_model():
    fit = fit_and_reload(lr.read(write_file("x;y\n1,5;3\n2,5;5\n3;6\n")))
    assert_allclose(fit.predict(lr.scan(write_file("x;note\n1.5;a\n1.125;b\n"))), [3, 2.25])
    assert_allclose(fit.predict(lr.scan(write_file("x;version\n1.125;2.5\n"))), [2250])
    with pytest.raises(ValueError, match="decimal="):
        fit.predict(lr.scan(write_file("x,note\n1.125,a\n")))


def test_model_keeps_date_format():
    fit = fit_and_reload(
        lr.read(write_file("day,y\n13/01/2024,13\n14/01/2024,14\n15/01/2024,15\n"))
    )
    assert_allclose(fit.predict(lr.scan(write_file("Day,z\n01/02/2024,0\n"))), [32])
    assert_allclose(fit.predict(lr.scan(write_file("day,z\n2024-02-01,0\n"))), [32])


def test_durations_and_times_are_read_from_text():
    hours = np.array([0, 1, 3, 7])
    fit = fit_and_reload(pa.table({"wait": pa.array(hours * 3600, pa.duration("s")), "y": hours}))
    path = write_file(
        'wait,z\n1 days 02:30:00,0\n"2 days, 0:00:00",0\n-1 days +23:00:00,0\n0:15,0\n'
    )
    assert_allclose(fit.predict(lr.scan(path)), [26.5, 48, -1, 0.25])
    with pytest.raises(ValueError, match="row 1: '3600' is not a duration"):
        fit.predict(lr.scan(write_file("wait,z\n3600,0\n")))
    fit = fit_and_reload(pa.table({"clock": [dt.time(hour) for hour in hours], "y": hours}))
    assert_allclose(fit.predict(lr.scan(write_file("clock,z\n10:30:00,0\n"))), [10.5])


def test_zoned_model_rejects_text_without_a_zone():
    rows = "".join(f"2024-01-01T0{hour}:00:00+09:00,{hour}\n" for hour in (1, 2, 4))
    fit = fit_and_reload(lr.read(write_file(f"when,y\n{rows}")))
    assert_allclose(fit.predict(lr.scan(write_file("when,z\n2024-01-01T00:00Z,0\n"))), [9])
    with pytest.raises((ValueError, TypeError), match="zone"):
        fit.predict(lr.scan(write_file("when,z\n2024-01-01 09:00,0\n")))


def test_label_that_spells_a_missing_value_is_read_as_a_label():
    fit = fit_and_reload({"zone": ["NA", "007", "NA", "007"], "y": [1, 2, 1, 2]})
    assert_allclose(fit.predict(lr.scan(write_file("zone,z\n007,0\n"))), [2])
    assert_allclose(fit.predict(lr.scan(write_file("zone,z\nNA,0\n"))), [1])
