"""The benchmarks' inputs: generated from one seed, or read from the reference data directory."""

import os
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtr
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from pyarrow.csv import CSVWriter
lazy from sklearn.model_selection import train_test_split

from experiments.benchmarks.solver_process import UnavailableError
lazy from lr_jax.datasets import breast_cancer

MIN_SCALED_COUNT = 2000
CHUNK_ROW_COUNT = 100_000


def create_inputs(X, y, loss="logistic", l2=None, **other_inputs):
    """Return the inputs of a fit. The default `l2` equals scikit-learn's default penalty."""
    return {"X": X, "y": y, "loss": loss, "l2": 1 / len(y) if l2 is None else l2, **other_inputs}


def find_reference_file(*parts):
    default = Path(__file__).parents[3] / "shared" / "data"
    path = Path(os.environ.get("LR_JAX_REFERENCE_DATA", default), *parts).resolve()
    if not path.is_file():
        raise UnavailableError("no reference data: set LR_JAX_REFERENCE_DATA to its directory")
    return path


@dataclass
class DataGenerator:
    """Each `make_` method returns a case's inputs, with `scale` times the nominal row count."""

    scale: float
    rng: np.random.Generator
    output_directory: Path

    def scale_count(self, count):
        return max(round(count * self.scale), min(count, MIN_SCALED_COUNT))

    def draw_targets(self, z, loss="logistic"):
        rng = self.rng
        match loss:
            case "logistic":
                return (rng.random(len(z)) < expit(z)).astype(float)
            case "probit":
                return (rng.random(len(z)) < ndtr(z / 2)).astype(float)
            case "softmax":
                return np.argmax(z + rng.gumbel(size=z.shape), axis=1)
            case "ordinal":
                return np.digitize(z + rng.logistic(size=len(z)), [-2.5, -1, 0, 1.5])
            case "gamma":
                return rng.gamma(2, np.exp(z / 3) / 2)
            case "tweedie":  # compound Poisson-gamma with power 1.5 and mean exp(z / 3)
                return rng.gamma(rng.poisson(np.exp(z / 6)), np.exp(z / 6))
            case "negative_binomial":
                return rng.negative_binomial(2, 2 / (2 + np.exp(1 + z / 3))).astype(float)
        return z + rng.standard_normal(len(z))

    def draw_dense(self, row_count, column_count, columns, loss="logistic", signal_count=None):
        """Return (X, y). Only `signal_count` columns affect y, if it is given.

        `columns` is "independent", "correlated" (0.9 between neighbours), or "raw": correlated,
        off-center and scaled from 0.01 to 1,000.
        """
        X = self.rng.standard_normal((row_count, column_count))
        if columns != "independent":
            indices = np.arange(column_count)
            factor = np.linalg.cholesky(0.9 ** np.abs(indices[:, None] - indices))
            for start in range(0, row_count, CHUNK_ROW_COUNT):
                X[start : start + CHUNK_ROW_COUNT] @= factor.T
        coef = self.rng.standard_normal((column_count, 10) if loss == "softmax" else column_count)
        coef[self.rng.permutation(column_count)[signal_count or column_count :]] = 0
        z = X @ coef
        if columns == "raw":
            X += self.rng.uniform(-5, 5, column_count)
            X *= self.rng.permutation(np.geomspace(0.01, 1000, column_count))
        return X, self.draw_targets(1.5 * z / z.std() - 0.5, loss)

    def make_dense(self, row_count, column_count, columns="raw", loss="logistic", l2=None, **extra):
        X, y = self.draw_dense(self.scale_count(row_count), column_count, columns, loss)
        return create_inputs(X, y, loss, l2, **extra)

    def make_difficult_dataset(self, variant):
        X, y = self.draw_dense(self.scale_count(500_000), 50, "raw")
        match variant:
            case "sorted":
                order = np.argsort(y)
                X, y = X[order], y[order]
            case "rare":
                row_indices = self.rng.choice(len(y), 5, replace=False)
                X[:, 0] = 0
                X[row_indices, 0], y[row_indices] = 1, [0, 1, 1, 1, 0]
            case "heavy":  # each row becomes a draw from Student's t with 3 degrees of freedom
                center = X.mean(axis=0)
                X = center + (X - center) / np.sqrt(self.rng.chisquare(3, (len(y), 1)) / 3)
            case "fortran":
                X = np.asfortranarray(X)
            case "float32":
                X = X.astype(np.float32)
        return create_inputs(X, y)

    def make_shapes(self, after_warmup=False):
        """Twenty data sets of distinct shapes; with `after_warmup`, twenty others come first."""
        row_counts = np.geomspace(300, self.scale_count(50_000), 40).astype(int).tolist()
        datasets = [
            create_inputs(*self.draw_dense(row_count, 2 + index, "independent"))
            for index, row_count in enumerate(row_counts)
        ]
        if after_warmup:
            return {"warmup_datasets": datasets[1::2], "datasets": datasets[::2]}
        return {"datasets": datasets[1::2]}

    def make_formulas(self):
        """One frame, and twenty formulas with interactions, categories and a transformation."""
        X, y = self.draw_dense(self.scale_count(5000), 5, "independent")
        frame = pd.DataFrame(X, columns=list("abcde")).assign(
            income=self.rng.lognormal(size=len(y)),
            region=self.rng.choice(["north", "south", "east", "west"], len(y)),
            grade=self.rng.integers(1, 7, len(y)),
            y=y,
        )
        terms = ["b", "c * d", "e * region", "log(income)", "C(grade)", "a:b"]
        formulas = [f"y ~ a + {' + '.join(subset)}" for subset in combinations(terms, 3)]
        return {"frame": frame, "formulas": formulas}

    def make_embeddings(self):
        """Unit vectors with a shared mean and a power-law spectrum, clustered in 50 classes."""
        y = self.rng.permutation(self.scale_count(6000)) % 50
        latent = 0.5 * self.rng.standard_normal((50, 768))[y]
        latent += self.rng.standard_normal(latent.shape)
        rotation = np.linalg.qr(self.rng.standard_normal((768, 768))).Q
        X = (latent / np.arange(1, 769) ** 0.5 + 0.1) @ rotation
        return create_inputs(X / np.linalg.norm(X, axis=1, keepdims=True), y, "softmax", 1e-5)

    def draw_word_counts(self, row_count, column_count):
        """Draw 50 entries per row, in columns whose frequencies follow a power law."""
        indices = (column_count * self.rng.random(50 * row_count) ** 3).astype(np.int32)
        row_starts = np.arange(0, len(indices) + 1, 50, dtype=np.int32)
        X = sparse.csr_array(
            (self.rng.random(len(indices)), indices, row_starts), shape=(row_count, column_count)
        )
        X.sum_duplicates()
        return X

    def make_sparse(self, row_count, column_count):
        X = self.draw_word_counts(self.scale_count(row_count), self.scale_count(column_count))
        z = X @ self.rng.standard_normal(X.shape[1])
        return create_inputs(X, self.draw_targets(1.5 * (z - z.mean()) / z.std()))

    def make_hashed_text(self):
        """A vocabulary hashed into 2²⁰ columns, of which about 16,000 are used."""
        words = self.draw_word_counts(self.scale_count(2000), 17_000)
        hashes = np.sort(self.rng.choice(2**20, words.shape[1], replace=False)).astype(np.int32)
        X = sparse.csr_array(
            (words.data, hashes[words.indices], words.indptr), shape=(words.shape[0], 2**20)
        )
        z = words @ self.rng.standard_normal((words.shape[1], 5))
        y = self.draw_targets(2 * (z - z.mean(axis=0)) / z.std(axis=0), "softmax")
        return create_inputs(X, y, "softmax")

    def make_categorical_frame(self):
        """Ten numeric columns and a text column with 100 levels."""
        X = self.rng.standard_normal((self.scale_count(300_000), 10))
        codes = self.rng.integers(100, size=len(X))
        frame = pd.DataFrame(X).add_prefix("x").assign(town=[f"t{code:02}" for code in codes])
        z = X @ self.rng.normal(0, 0.4, 10) + self.rng.normal(0, 0.5, 100)[codes]
        return create_inputs(frame, self.draw_targets(z))

    def make_reference_frame(self, name, target, positive):
        """Complete rows, with numeric columns first so that all solvers order terms alike."""
        path = find_reference_file("large", f"{name}.parquet")
        frame = pd.read_parquet(path).dropna().reset_index(drop=True)
        y = (frame.pop(target) == positive).to_numpy(float)
        columns = [*frame.select_dtypes("number"), *frame.select_dtypes(exclude="number")]
        return create_inputs(frame[columns], y)

    def make_standard_problems(self):
        return {"reference_directory": find_reference_file("mgh.json").parent}

    def make_breast_cancer(self):
        X, _, y, _ = train_test_split(*breast_cancer(), random_state=0)
        return create_inputs(X, y.astype(float), directory=self.output_directory)

    def make_fixed_steps(self):
        settings = {"step": 1e-6 * 426 / 30, "step_count": self.scale_count(40_000)}
        return self.make_breast_cancer() | settings | {"l2": 0.0}

    def make_row_updates(self):
        epoch_count = self.scale_count(500_000) // 1000
        return self.make_dense(1000, 2, "independent", l2=0.0, step=0.005, epoch_count=epoch_count)

    def make_network(self):
        X = self.rng.standard_normal((256, 4))
        y = np.sin(X[:, 0]) * X[:, 1] + 0.3 * self.rng.standard_normal(len(X))
        initial_params = {
            "hidden_weights": self.rng.normal(0, 0.5, (4, 16)),
            "hidden_bias": np.zeros(16),
            "output_weights": self.rng.normal(0, 0.25, 16),
        }
        step_count = self.scale_count(5000)
        return {"X": X, "y": y, "initial_params": initial_params, "step_count": step_count}

    def make_groups(self):
        groups = np.repeat(np.arange(max(round(10_000 * self.scale), 20)), 200)
        X = self.rng.standard_normal((len(groups), 6))
        coef = self.rng.normal(0, 0.4, (groups[-1] + 1, 6))
        y = self.draw_targets(np.einsum("ij,ij->i", X, coef[groups]))
        return create_inputs(X, y, l2=0.0, groups=groups)

    def make_ridge_path(self, row_count):
        strengths = np.geomspace(1, 1e-5, 20)
        return self.make_dense(row_count, 100, "independent", strengths=strengths, fold_count=5)

    def make_lasso_path(self, row_count, column_count):
        """A wide problem scales by its columns, so that time stays proportional to `scale`."""
        if row_count > column_count:
            row_count = self.scale_count(row_count)
        else:
            column_count = self.scale_count(column_count)
        X, y = self.draw_dense(row_count, column_count, "independent", signal_count=20)
        strengths = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 0.01, 50)
        return create_inputs(X, y, l2=0.0, strengths=strengths)

    def make_prediction(self, row_count):
        """Training data, rows to predict, and coefficients that replace the fitted ones."""
        return self.make_dense(2000, 100, "independent") | {
            "X_new": self.rng.standard_normal((self.scale_count(row_count), 100)),
            "coef": self.rng.normal(0, 0.1, 100),
            "directory": self.output_directory,
        }

    def make_scores(self):
        scores = self.rng.standard_normal(self.scale_count(1_000_000))
        return {"scores": scores, "y": self.draw_targets(scores)}

    def make_csv(self, row_count):
        """A CSV file with the target in column `y`, and its Parquet copy for the accuracy check."""
        X, y = self.draw_dense(self.scale_count(row_count), 20, "raw")
        table = _create_table(X.round(6).T, y)
        csv_path, parquet_path = (self.output_directory / f"data.{x}" for x in ("csv", "parquet"))
        with CSVWriter(csv_path, table.schema) as writer:
            writer.write_table(table)
        pq.write_table(table, parquet_path, compression="none", use_dictionary=False)
        os.sync()  # otherwise the write-back competes with the timed calls
        return {"path": csv_path, "parquet_paths": [parquet_path], "loss": "logistic", "l2": 0.0}

    def make_parquet(self, row_count):
        """Files of up to 1,000,000 rows and 40 columns, with the target in column `y`."""
        row_count, coef = self.scale_count(row_count), self.rng.normal(0, 1.5 / 40**0.5, 40)
        paths = []
        for start in range(0, row_count, 1_000_000):
            columns = self.rng.standard_normal((40, min(1_000_000, row_count - start)))
            table = _create_table(columns, self.draw_targets(coef @ columns))
            paths.append(self.output_directory / f"{start:012}.parquet")
            pq.write_table(table, paths[-1], row_group_size=125_000, use_dictionary=False)
        os.sync()
        return {"parquet_paths": paths, "loss": "logistic", "l2": 0.0}


def _create_table(columns, y):
    return pa.table({f"x{index}": column for index, column in enumerate(columns)} | {"y": y})
