"""Fitting leaves the state of the calling process as it was."""

import functools
import gc
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import lr_jax as lr
from lr_jax.solvers import compilation


def make_dataset(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, X[:, 0] + rng.logistic(size=row_count) > 0


@pytest.mark.parametrize(
    "fit",
    [
        lambda k: lr.minimize(lr.Problem(*make_dataset(60), l2=0.01 * (k + 1))),
        lambda k: lr.minimize(lr.Problem(*make_dataset(40 + k))),
        lambda k: lr.minimize(lr.Problem(*make_dataset(60)), lr.GradientDescent(step=1 + k / 20)),
        lambda k: lr.minimize(lr.Problem(*make_dataset(60), lambda z, y: (z - y) ** 4)),
    ],
    ids=["penalties", "row counts", "steps", "equal lambdas"],
)
def test_similar_fits_do_not_recompile_or_leak_arrays(fit, compilations):
    jax.jit(lambda x: x + 1)(1)
    assert compilations  # the listener works
    fit(0)
    compilations.clear()
    array_count = len(jax.live_arrays())
    for k in range(1, 21):
        fit(k)
    gc.collect()
    assert not compilations
    assert len(jax.live_arrays()) <= array_count


def test_fits_in_threads_equal_serial_fits():
    def fit_coef(seed):
        return lr.minimize(lr.Problem(*make_dataset(60, seed))).coef

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit_coef, range(12))), list(map(fit_coef, range(12))))


@pytest.mark.parametrize("row_count", [60, 150_000])
def test_input_arrays_are_not_mutated_or_retained(row_count):
    X, y = make_dataset(row_count)
    X, y, weights = X + 5000, y * 1.0, np.full(row_count, 2.0)
    originals = X.copy(), y.copy(), weights.copy()
    fit = lr.minimize(lr.Problem(X, y, weights=weights))
    before = fit.predict(X)
    for array, original in zip((X, y, weights), originals, strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert_allclose(fit.predict(originals[0]), before, rtol=1e-14)


INTERRUPTED_FIT_SCRIPT = """
import os, signal, sys, threading
import jax.numpy as jnp, numpy as np

def get_settings():
    return jnp.ones(1).dtype, np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()

before = get_settings()
import lr_jax as lr

signal.signal(signal.SIGINT, signal.default_int_handler)
problem = lr.Problem([0, 0, 1, 1, 1], [0, 1, 0, 1, 1])
lr.minimize(problem, lr.GradientDescent(), max_iter=10, tol=0)
assert get_settings() == before
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    lr.minimize(problem, lr.GradientDescent(), max_iter=10**15, tol=0)
except KeyboardInterrupt:
    assert get_settings() == before
    print("interrupted")
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_ctrl_c_stops_a_compiled_loop_and_global_settings_never_change():
    command = [sys.executable, "-c", INTERRUPTED_FIT_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (process.returncode, process.stdout) == (0, "interrupted\n"), process.stderr


def test_loss_independent_of_y_is_minimized():
    X, y = make_dataset(200_000)
    fit = lr.minimize(lr.Problem(X, y, lambda z, y: (z - 3) ** 2 * y**0))
    assert fit.intercept == pytest.approx(3)


def test_forty_shapes_compile_at_most_two_kernels(compilations):
    def compute_loss(z, y):  # a loss that no other test has compiled
        return jnp.logaddexp(0, z) - y * z + 40

    rng = np.random.default_rng(0)
    for index, row_count in enumerate(np.geomspace(300, 20_000, 40).astype(int)):
        X = rng.normal(size=(row_count, 1 + index))
        problem = lr.Problem(X, X[:, 0] + rng.logistic(size=row_count) > 0, compute_loss)
        fit = lr.minimize(problem, [None, lr.Newton(), lr.LBFGS()][index % 3])
        assert fit.converged
        if index % 3 == 0:
            lr.infer(problem, fit, "HC0")
    assert 0 < len(compilations) <= 2


def test_compiled_loops_of_old_shapes_are_freed(monkeypatch):
    cache = functools.lru_cache(2)(compilation._compile_loop.__wrapped__)
    monkeypatch.setattr(compilation, "_compile_loop", cache)
    client = jax.devices()[0].client

    def count_programs(column_count):
        X = np.random.default_rng(0).normal(size=(20, column_count))
        problem = lr.Problem(X, X[:, 0], "quadratic")
        lr.minimize(problem, lr.GradientDescent(0.01), max_iter=5, tol=0)
        gc.collect()
        return len(client.live_executables())

    counts = [count_programs(column_count) for column_count in range(1, 6)]
    assert counts[-1] <= counts[1]


def create_jitted_closure(shift):
    shifts = np.full(3, shift)
    return jax.jit(lambda z, y: (z - y - jnp.mean(shifts)) ** 2)


def create_custom_rule(shift):
    loss = jax.custom_jvp(lambda z, y: (z - y) ** 2)
    shifts = np.full(3, shift)
    loss.defjvps(lambda dz, _, z, y: 2 * (z - y - jnp.mean(shifts)) * dz, None)
    return loss


@pytest.mark.parametrize("create_loss", [create_jitted_closure, create_custom_rule])
def test_losses_from_one_factory_do_not_share_a_kernel(create_loss):
    for shift in (0.0, 3.0):
        problem = lr.Problem([0.0, 1], [0.0, 0], create_loss(shift))
        assert problem.gradient([0.0], 0.0)[1] == pytest.approx(-2 * shift)


def test_loss_may_close_over_prng_key():
    key = jax.random.key(0)
    problem = lr.Problem([0, 1, 2], [1, 3, 5], lambda z, y: (z - y + jax.random.normal(key)) ** 2)
    assert_allclose(lr.minimize(problem).coef, 2)


def test_loss_with_host_callback_is_rejected():
    square = jax.custom_jvp(lambda r: jax.pure_callback(np.square, r, r, vmap_method="expand_dims"))
    square.defjvps(lambda dr, _, r: 2 * r * dr)
    with pytest.raises(TypeError, match="pure_callback"):
        lr.Problem(*make_dataset(60), lambda z, y: square(z - y))


def test_blas_threads_are_restored_after_concurrent_fits():
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    lr.minimize(lr.Problem(*make_dataset(60)))
    expected = get_thread_counts()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda row_count: lr.minimize(lr.Problem(*make_dataset(row_count))),
                [60, 140_000, 200_000] * 4,
            )
        )
    assert get_thread_counts() == expected
    with threadpool_limits(1, "blas"):
        lr.minimize(lr.Problem(*make_dataset(140_000)))
        assert set(get_thread_counts()) <= {1}
    assert get_thread_counts() == expected


@pytest.mark.parametrize(("row_count", "class_count"), [(3000, 1000), (10_000, 100)])
def test_softmax_memory_is_of_the_order_of_rows_times_classes(row_count, class_count):
    X = np.random.default_rng(0).normal(size=(row_count, 5))
    problem = lr.Problem(X, np.arange(row_count) % class_count, "softmax", l2=1e-4)
    tracemalloc.start()
    try:
        assert lr.minimize(problem).converged
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * 8 * row_count * class_count


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fit_in_a_forked_child_names_spawn_and_prediction_works():
    X, y = make_dataset(60)
    fit = lr.minimize(lr.Problem(X, y))
    if (process_id := os.fork()) == 0:
        signal.alarm(30)
        try:
            fit.predict(X)
            lr.minimize(lr.Problem(X, y))
        except RuntimeError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(process_id, 0)[1] == 0


def compute_pseudo_huber(z, y):
    return jnp.sqrt(1 + (z - y) ** 2)


@pytest.mark.parametrize("loss", ["logistic", "softmax", compute_pseudo_huber])
def test_problem_pickle_round_trip(loss):
    problem = lr.Problem(*make_dataset(60), loss)
    expected = lr.minimize(problem)
    assert_array_equal(lr.minimize(pickle.loads(pickle.dumps(problem))).coef, expected.coef)
    assert pickle.loads(pickle.dumps(expected)).message == expected.message


@pytest.mark.parametrize("optimizer", [None, lr.GradientDescent()])
def test_longdouble_columns_match_float64(optimizer):
    X, y = make_dataset(60)
    expected = lr.minimize(lr.Problem(X, y), optimizer).coef
    assert_allclose(lr.minimize(lr.Problem(X.astype(np.longdouble), y), optimizer).coef, expected)


@pytest.mark.parametrize("optimizer", [None, lr.GradientDescent()])
def test_fit_converges_under_strict_jax_settings(optimizer):
    X, y = make_dataset(60)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_infs(True),
        jax.debug_nans(True),
    ):
        assert lr.minimize(lr.Problem(X, y + (X[:, 1] > 1), "softmax", l2=0.1), optimizer).converged


@pytest.mark.parametrize("has_intercept", [False, True])
def test_all_zero_sparse_matrix_gives_zero_coef(has_intercept):
    problem = lr.Problem(sparse.csr_array((9, 3000)), np.arange(9) % 3 > 0, intercept=has_intercept)
    fit = lr.minimize(problem)
    assert not fit.coef.any()
    assert fit.intercept == pytest.approx(np.log(2) * has_intercept)
