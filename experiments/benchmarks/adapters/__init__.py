"""One module per library, holding the calls that its users would write.

A timed function takes the case's `data`, any options, and `tol` if it has a tolerance. It returns
its answer, or a function without arguments that builds the answer after timing has stopped.
The glum and skglm adapters must run on Python 3.14; adelie's and this module, on Python 3.12.
"""

import json
import subprocess
import sys


def run_python(*arguments):
    """Run a new interpreter, and return the JSON value that it prints."""
    return json.loads(subprocess.check_output([sys.executable, *map(str, arguments)]))


def fit_coefficients(estimator, X, y):
    estimator.fit(X, y)
    return estimator.coef_, estimator.intercept_
