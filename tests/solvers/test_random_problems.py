import numpy as np
import pytest

from tests.solvers import random_problems


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_no_false_status(first_seed):
    outcomes = [random_problems.classify_case(seed) for seed in range(first_seed, first_seed + 30)]
    assert not [outcome for outcome in outcomes if outcome.startswith("false")]
    assert outcomes.count("right") >= 25


def test_partial_separation_is_found_when_lbfgs_leaves_a_small_pivot():
    assert random_problems.classify_case(16520) == "right"


def test_a_column_that_is_nonzero_only_in_an_outlier_separates():
    case = random_problems.draw_case(10804)
    assert np.count_nonzero(case.design[:, 4]) == 1  # so its coefficient can fit that row exactly
    assert random_problems.is_separable(case)
    assert random_problems.classify_case(10804) == "right"


def test_oracle_rejects_a_point_short_of_the_optimum():
    case = next(c for c in map(random_problems.draw_case, range(99)) if c.family == "quadratic")
    params = case.to_standard(random_problems.lr.minimize(case.problem, warn=False))
    assert random_problems.find_improvement(case, params) < 1e-7
    assert random_problems.find_improvement(case, params + 0.01) > 1e-7
