"""Autodiff-based optimization, from the single neuron to any JAX function."""

lazy from lr_jax import datasets, losses, metrics, plots
lazy from lr_jax.comparison import compare
lazy from lr_jax.errors import FitWarning, InputError, PeerError
lazy from lr_jax.estimators import LinearRegression, LogisticRegression
lazy from lr_jax.fit import Fit, load
lazy from lr_jax.function_fit import FunctionFit, ModelFit
lazy from lr_jax.gradient_check.checker import check_gradient
lazy from lr_jax.groups.fitting import minimize_groups
lazy from lr_jax.implicit import argmin
lazy from lr_jax.inference.estimates import infer
lazy from lr_jax.inference.table import compare_nested_models
lazy from lr_jax.io.reading import read
lazy from lr_jax.io.scanning import scan
lazy from lr_jax.losses.base import Loss
lazy from lr_jax.minimization import minimize
lazy from lr_jax.model_selection.bootstrap import bootstrap
lazy from lr_jax.model_selection.cross_validation import cross_validate
lazy from lr_jax.model_selection.path import path
lazy from lr_jax.objective_function import ObjectiveFunction
lazy from lr_jax.optimizers.base import Optimizer
lazy from lr_jax.optimizers.descent import GradientDescent
lazy from lr_jax.optimizers.lbfgs import LBFGS
lazy from lr_jax.optimizers.newton import Newton
lazy from lr_jax.problem import Problem
lazy from lr_jax.status import Status

__version__ = "0.3.0"
__all__ = [
    "LBFGS",
    "Fit",
    "FitWarning",
    "FunctionFit",
    "GradientDescent",
    "InputError",
    "LinearRegression",
    "LogisticRegression",
    "Loss",
    "ModelFit",
    "Newton",
    "ObjectiveFunction",
    "Optimizer",
    "PeerError",
    "Problem",
    "Status",
    "argmin",
    "bootstrap",
    "check_gradient",
    "compare",
    "compare_nested_models",
    "cross_validate",
    "datasets",
    "infer",
    "load",
    "losses",
    "metrics",
    "minimize",
    "minimize_groups",
    "path",
    "plots",
    "read",
    "scan",
]
