"""Tasks for child processes: `python -m tests.data.worker INDEX PORT TASK DIRECTORY`."""

import json
import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from scipy import sparse

import lr_jax as lr
from experiments.two_processes import initialize_process
from tests.data import cases


def fit_on_devices(data_directory):
    def shard_array(array, *axes, device_count=2):
        """Each device compiles its own programs, so only one case uses all four."""
        mesh = jax.make_mesh((device_count,), ("rows",))
        sharding = jax.NamedSharding(mesh, jax.P(*(axes or ("rows",))))
        with jax.enable_x64(True):
            return jax.device_put(array, sharding)

    X, y = cases.create_arrays()
    with jax.default_matmul_precision("bfloat16"):
        X_float32 = shard_array(X.astype(np.float32), device_count=4)
        results = {"float32 devices": cases.fit_default_and_descent(X_float32, y)}
    problem = lr.Problem(X_float32, y, l2=cases.L2)
    return results | {
        "devices": cases.fit_default_and_descent(shard_array(X), shard_array(y)),
        "edge cases": cases.fit_edge_cases(shard_array),
        "device ids": [shard.values.device.id for shard in problem.data.device_block.X.shards],
        "linear predictor": lr.minimize(problem).decision_function(X_float32)[::1000].tolist(),
        "resampling": cases.resample_and_infer(shard_array),
        "by columns": capture_error(lambda: lr.Problem(shard_array(X[:, :8], None, "rows"), y)),
    }


def fit_in_two_processes(data_directory):
    process_index = jax.process_index()

    def get_partition(rows, split_index):
        return rows[split_index:] if process_index else rows[:split_index]

    def fit_distributed(X, y):
        return cases.fit_default_and_descent(X, y, distributed=True)

    X, y = cases.create_arrays()
    results = {
        "unequal partitions": fit_distributed(get_partition(X, 9_000), get_partition(y, 9_000)),
        "empty partition": fit_distributed(get_partition(X, 0), get_partition(y, 0)),
        "empty frame": fit_distributed(get_partition(cases.create_frame(), cases.ROW_COUNT), "y"),
        "sparse partitions": fit_distributed(
            sparse.csr_array(get_partition(X, 9_000)), get_partition(y, 9_000)
        ),
        "level in one process": fit_distributed(
            get_partition(cases.create_frame(), cases.RARE_LEVEL_START), "y"
        ),
        "shared files": fit_distributed(lr.scan(data_directory / "?.parquet"), "y"),
        "one file": fit_distributed(lr.scan(data_directory / "whole.csv"), "y"),
        "edge cases": cases.fit_edge_cases(lambda rows: get_partition(rows, 300), distributed=True),
        "losses": {
            loss: cases.fit_loss(
                get_partition(cases.create_loss_frame(), 250), loss, distributed=True
            )
            for loss in cases.LOSSES
        },
    }
    other_columns = pd.DataFrame({"ab"[process_index]: [1.0, 2.0], "y": [0, 1]})
    problem = lr.Problem(
        get_partition(X, 9_000), get_partition(y, 9_000), l2=cases.L2, distributed=True
    )
    lr.minimize(problem, checkpoint=data_directory / f"checkpoint{process_index}.json")
    global_sharding = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    global_array = jax.make_array_from_process_local_data(global_sharding, np.eye(2))
    return results | {
        "multi-host array": capture_error(lambda: lr.Problem(global_array, [0, 1, 0, 1])),
        "mismatched columns": capture_error(lambda: fit_distributed(other_columns, "y")),
        "infinite value": capture_error(
            lambda: fit_distributed([[1.0], [np.inf if process_index else 2.0]], [0, 1])
        ),
        "invalid checkpoint path": capture_error(
            lambda: lr.minimize(problem, checkpoint=data_directory / "no" / "such")
        ),
        "mismatched penalty": capture_error(
            lambda: lr.minimize(problem.replace(l2=process_index + 1))
        ),
        "mismatched step": capture_error(
            lambda: lr.minimize(problem, lr.GradientDescent(step=0.1 + process_index))
        ),
        "mismatched optimizer": capture_error(
            lambda: lr.minimize(problem, lr.LBFGS() if process_index else None)
        ),
        "mismatched learning rate": capture_error(
            lambda: lr.minimize(problem, optax.sgd(0.1 + process_index))
        ),
        "changed file": capture_error(lambda: fit_changed_file(data_directory)),
    }


def fit_changed_file(data_directory):
    problem = lr.Problem(lr.scan(data_directory / "changing?.parquet"), "y", distributed=True)
    if jax.process_index() == 0:
        os.utime(data_directory / "changing0.parquet", (0, 0))
    lr.minimize(problem)


def fit_until_killed(data_directory):
    """Run gradient descent for longer than any test's timeout."""
    X, y = (array[jax.process_index() :: 32] for array in cases.create_arrays())
    problem, descent = lr.Problem(X, y, l2=cases.L2, distributed=True), lr.GradientDescent(1e-3)
    path = data_directory / "checkpoint.json"
    return capture_error(
        lambda: lr.minimize(problem, descent, max_iter=10**9, tol=0, checkpoint=path)
    )


def capture_error(call):
    try:
        call()
    except (lr.PeerError, ValueError, OSError) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


if __name__ == "__main__":
    signal.alarm(300)  # even if the parent is killed
    process_index, port, task_name, data_directory = sys.argv[1:]
    jax.config.update("jax_disable_most_optimizations", True)  # compilation dominates
    if task_name == "fit_on_devices":
        jax.config.update("jax_num_cpu_devices", 4)
    else:
        initialize_process(int(process_index), int(port))
    results = globals()[task_name](Path(data_directory))
    Path(data_directory, f"{task_name}{process_index}.json").write_text(json.dumps(results))
    if task_name == "fit_until_killed":
        os._exit(0)  # JAX's exit handler would wait for the dead peer's heartbeat to time out
