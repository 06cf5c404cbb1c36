from concurrent.futures import CancelledError

import numpy as np
import pytest

import lr_jax as lr
from lr_jax._utils.progress import ProgressBar

CALLS = {
    "Fitting": lambda problem, **options: lr.minimize(problem, max_iter=50, **options),
    "Fitting the path": lambda problem, **options: lr.path(problem, l2=[1, 0.1], **options),
    "Cross-validating": lambda problem, **options: lr.cross_validate(problem, l2=[1], **options),
    "Resampling": lambda problem, **options: lr.bootstrap(problem, 5, **options),
}


@pytest.mark.parametrize("label", CALLS)
def test_progress_bar_shows_on_request_and_is_cleared_on_exit(label, monkeypatch, capsys):
    monkeypatch.setattr("lr_jax._utils.progress.DELAY_SECONDS", 0)
    X = np.random.default_rng(0).normal(size=(60, 3))
    problem = lr.Problem(X, np.arange(60) % 2, l2=0.1)
    CALLS[label](problem)  # stderr is not a terminal under pytest
    assert capsys.readouterr() == ("", "")
    CALLS[label](problem, progress=True)
    out, err = capsys.readouterr()
    assert f"{label}: " in err
    assert not out
    assert err.endswith(" \r")


def test_advance_after_exit_raises_cancelled_error():
    with ProgressBar("Counting", 2) as bar:
        bar.advance()
    with pytest.raises(CancelledError):
        bar.advance()
