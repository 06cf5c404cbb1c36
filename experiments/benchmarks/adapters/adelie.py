"""The calls of adelie."""

import adelie
import numpy as np

VERSION = adelie.__version__


def fit_lasso_path(data, tol, thread_count):
    state = adelie.grpnet(
        np.asfortranarray(data.X),
        adelie.glm.binomial(data.y),
        lmda_path=data.strengths,
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        progress_bar=False,
        n_threads=thread_count,
    )
    if len(state.lmdas) < len(data.strengths):  # it swallows errors, including a timeout
        raise RuntimeError("adelie stopped before the end of the path")
    return lambda: (state.betas.toarray(), state.intercepts)
