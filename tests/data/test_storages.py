"""Every storage gives the same fit."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import lr_jax as lr
from experiments.two_processes import LOOPBACK, TIMEOUT_SECONDS, launch_processes
from tests.data import cases

WORKER = "tests.data.worker"
LOCAL_STORAGES = ("dense", "float32", "csr", "csc", "coo", "memory map", "frame", "parquet", "csv")
DEVICE_STORAGES = ("devices", "float32 devices")
DISTRIBUTED_STORAGES = (
    *("unequal partitions", "empty partition", "empty frame", "sparse partitions"),
    *("level in one process", "shared files", "one file"),
)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("rows")
    cases.write_files(data_directory, "parquet")
    cases.write_files(data_directory, "csv")
    cases.create_frame().to_csv(data_directory / "whole.csv", index=False)
    for file_index in range(2):
        cases.create_frame()[file_index::2].to_parquet(
            data_directory / f"changing{file_index}.parquet", index=False
        )
    for file_index, rows in enumerate((slice(250), slice(250, None))):
        path = data_directory / f"losses{file_index}.parquet"
        cases.create_loss_frame()[rows].to_parquet(path, index=False)
    np.save(data_directory / "X.npy", cases.create_arrays()[0])
    return data_directory


@pytest.fixture(scope="module")
def fit_local_storage(data_directory):
    X, y = cases.create_arrays()
    inputs = {
        "dense": (X, y),
        "float32": (X.astype(np.float32), y.astype(np.float32)),
        "csr": (sparse.csr_array(X), y),
        "csc": (sparse.csc_matrix(X, dtype=np.float32), y),
        "coo": (sparse.coo_array(X), y),
        "memory map": (np.load(data_directory / "X.npy", mmap_mode="r"), y),
        "frame": (cases.create_frame(), "y"),
        "parquet": (lr.scan(data_directory / "?.parquet"), "y"),
        "csv": (lr.scan(data_directory / "?.csv"), "y"),
    }
    return functools.cache(lambda storage: cases.fit_default_and_descent(*inputs[storage]))


@pytest.fixture(scope="module")
def device_results(data_directory):
    command = [sys.executable, "-m", WORKER, "0", "0", "fit_on_devices", data_directory]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, timeout=TIMEOUT_SECONDS, check=True
    )
    return json.loads((data_directory / "fit_on_devices0.json").read_text())


@pytest.fixture(scope="module")
def process_results(data_directory):
    with launch_processes(WORKER, "fit_in_two_processes", str(data_directory)) as children:
        assert [child.wait(TIMEOUT_SECONDS) for child in children] == [0, 0]
    return [
        json.loads((data_directory / f"fit_in_two_processes{i}.json").read_text()) for i in range(2)
    ]


@pytest.fixture(scope="module")
def expected():
    """The optimum by scikit-learn, and the steps of descent by NumPy."""
    X, y = cases.create_arrays()
    reference = LogisticRegression(
        alpha=cases.L2 * cases.ROW_COUNT, solver="newton-cholesky", tol=1e-14
    ).fit(X, y)
    design, params = np.column_stack([np.ones(cases.ROW_COUNT), X]), np.zeros(1 + X.shape[1])
    for _ in range(cases.STEP_COUNT):
        gradient = (expit(design @ params) - y) @ design / cases.ROW_COUNT + cases.L2 * np.append(
            0, params[1:]
        )
        params = params - cases.STEP_SIZE * gradient
    return {"default": np.append(reference.intercept_, reference.coef_), "descent": params}


@pytest.fixture(scope="module")
def expected_edge_cases():
    return cases.fit_edge_cases(np.asarray)


def compute_objective(params):
    X, y = cases.create_arrays()
    z = X @ params[1:] + params[0]
    return np.mean(np.logaddexp(0, z) - y * z) + cases.L2 / 2 * np.sum(np.square(params[1:]))


@pytest.mark.parametrize("optimizer", ["default", "descent"])
@pytest.mark.parametrize("storage", LOCAL_STORAGES + DEVICE_STORAGES + DISTRIBUTED_STORAGES)
def test_storages_agree(storage, optimizer, expected, request):
    if storage in LOCAL_STORAGES:
        fit = request.getfixturevalue("fit_local_storage")(storage)[optimizer]
    elif storage in DEVICE_STORAGES:
        fit = request.getfixturevalue("device_results")[storage][optimizer]
    else:
        fit, other = (
            result[storage][optimizer] for result in request.getfixturevalue("process_results")
        )
        assert fit == other
    assert fit["n"] == cases.ROW_COUNT
    if optimizer == "descent":  # one float32 product would be off by 1e-8 or more
        np.testing.assert_allclose(fit["params"], expected["descent"], rtol=0, atol=1e-13)
    else:
        assert fit["status"] == "converged"
        assert compute_objective(fit["params"]) == pytest.approx(
            compute_objective(expected["default"]), rel=1e-10
        )
        np.testing.assert_allclose(fit["params"], expected["default"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("fixture_name", ["device_results", "process_results"])
def test_edge_cases_agree(fixture_name, expected_edge_cases, request):
    results = request.getfixturevalue(fixture_name)
    assert expected_edge_cases["separated"]["status"] == "separated"
    assert expected_edge_cases["aliased"]["aliased"] == ["x6"]
    for result in results if fixture_name == "process_results" else [results]:
        for name, fit in result["edge cases"].items():
            assert fit | {"params": None} == expected_edge_cases[name] | {"params": None}, name
            np.testing.assert_allclose(
                fit["params"], expected_edge_cases[name]["params"], atol=1e-4, err_msg=name
            )


@pytest.mark.parametrize("loss", cases.LOSSES)
def test_streams_and_processes_agree_for_each_loss(loss, process_results, data_directory):
    expected = cases.fit_loss(cases.create_loss_frame(), loss)
    first, second = (result["losses"][loss] for result in process_results)
    assert first == second
    for fit in (first, cases.fit_loss(lr.scan(data_directory / "losses?.parquet"), loss)):
        assert fit["status"] == expected["status"] == "converged"
        assert fit["objective"] == pytest.approx(expected["objective"], rel=1e-9)
        for key in ("params", "auxiliary"):
            np.testing.assert_allclose(fit[key], expected[key], rtol=0, atol=1e-4)


def test_resampling_and_inference_agree_on_shards(device_results):
    for name, expected in cases.resample_and_infer(np.asarray).items():
        np.testing.assert_allclose(device_results["resampling"][name], expected, atol=2e-5)


def test_shards_stay_on_their_devices_and_predict_in_float64(device_results):
    X, params = cases.create_arrays()[0], device_results["float32 devices"]["default"]["params"]
    assert device_results["device ids"] == [0, 1, 2, 3]
    np.testing.assert_allclose(
        device_results["linear predictor"], X[::1000] @ params[1:] + params[0], rtol=0, atol=1e-13
    )


def test_sharding_by_columns_is_refused(device_results):
    assert "shard it by rows" in device_results["by columns"]


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("mismatched columns", "different columns"),
        ("multi-host array", "spans several processes"),
        ("mismatched penalty", "the same l2"),
        ("mismatched step", "the same optimizer"),
        ("mismatched optimizer", "the same optimizer"),
        ("mismatched learning rate", "the same optimizer"),
        ("infinite value", "infinite at row 1"),
        ("invalid checkpoint path", "such"),
        ("changed file", "changing0.parquet"),
    ],
)
def test_error_in_one_process_is_raised_in_both(scenario, cause, process_results):
    assert [cause in result[scenario] for result in process_results] == [True, True]


def test_only_the_first_process_writes_checkpoints(process_results, data_directory):
    saved = cases.summarize_fit(lr.load(data_directory / "checkpoint0.json"))
    assert saved == process_results[0]["unequal partitions"]["default"]
    assert not (data_directory / "checkpoint1.json").exists()


def get_socket_addresses(pid):
    """Return the local and remote address of each TCP socket that a Linux process holds."""
    descriptors = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = (Path(f"/proc/{pid}/net", name) for name in ("tcp", "tcp6"))
    rows = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    listen_state = "0A"  # a listening socket has no remote address
    endpoints = [
        row[1 : 2 if row[3] == listen_state else 3]
        for row in rows
        if f"socket:[{row[9]}]" in descriptors
    ]
    return {
        ".".join(map(str, bytes.fromhex(end[:-5])[:-5:-1])) for pair in endpoints for end in pair
    }


def test_killed_process_raises_peer_error_and_checkpoint_resumes(tmp_path):
    checkpoint, deadline = tmp_path / "checkpoint.json", time.monotonic() + TIMEOUT_SECONDS
    with launch_processes(WORKER, "fit_until_killed", str(tmp_path)) as (
        first_process,
        second_process,
    ):
        while not checkpoint.exists():
            assert first_process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        if sys.platform == "linux":
            assert (
                get_socket_addresses(first_process.pid)
                == get_socket_addresses(second_process.pid)
                == {LOOPBACK}
            )
        second_process.kill()
        assert first_process.wait(60) == 0
    report = json.loads((tmp_path / "fit_until_killed0.json").read_text())
    assert report.startswith("PeerError: lost contact with another process")

    X, y = (np.concatenate([array[::32], array[1::32]]) for array in cases.create_arrays())
    problem, saved = lr.Problem(X, y, l2=cases.L2), lr.load(checkpoint)
    assert not saved.converged
    assert saved.objective == pytest.approx(problem.value(saved.coef, saved.intercept), rel=1e-12)
    resumed = lr.minimize(problem, init=saved)
    np.testing.assert_allclose(resumed.coef, lr.minimize(problem).coef, atol=1e-9)
