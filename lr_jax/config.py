"""Every threshold of the fitting engine, with its reason."""

import math
from typing import NamedTuple

EPSILON = 2.0**-52
TINY = 1e-300  # keeps a divisor or a pivot positive, and changes no ordinary value

# --- The convergence test ---
TOLERANCE = 1e-9  # the default `tol`; coefficients are accurate to about its square root
# Beyond this total weight, `tol` shrinks in proportion. Standard errors shrink as 1/√weight, and
# this keeps the coefficients within √(TOLERANCE × 1e5) = 0.01 of one.
REFERENCE_WEIGHT = 1e5
MIN_TOLERANCE_FACTOR = 1e-9  # a smaller product with `tol` would be below rounding error
REFINEMENT_TOLERANCE = 1e-26  # small fits continue to here, which takes two more Newton steps
# Above this many rows × parameters a step costs more than its overhead, and ten digits are enough.
MAX_FULL_REFINEMENT_ELEMENT_COUNT, PARTIAL_REFINEMENT_TOLERANCE = 2**14, 1e-19
EXTENDED_TOLERANCE = 1e-39  # the same in extended precision, or when a few rows set the scale
REFINEMENT_STEP_COUNT = 8  # ends the refinement if rounding error is larger than that
RESOLUTION_ULP_COUNT = 100  # a Newton step this short is rounding error, once it stops shrinking
# A row's curvature is unstable if the Newton step lowers it by more than this × √tol, clipped.
# The upper limit is below the 56% of a quartic and the 63% of an exponential tail.
CURVATURE_DROP_FACTOR, CURVATURE_DROP_RANGE = 300, (0.01, 0.4)
SINGULAR_PIVOT = 1e-12  # of a Cholesky pivot over its diagonal element: rounding error
MAX_SEPARATED_PIVOT = 1e-7  # along a separating direction, the pivot is near the tolerance
SUBSAMPLE_MARGIN = 2  # covers the sampling error of a subsample's Hessian
MIN_SUBSAMPLE_PIVOT = 1e-4  # below this, float32 or sampling may have lost a direction
FLOAT32_RESOLUTION_FACTOR = 2.0**58  # the squared ratio of the float32 and float64 ulps
FAR_FROM_CONVERGED = 100  # times the tolerance: no refinement of the estimate can pass the test
MAX_CG_ITERATIONS = 500  # each is a pass over the data
CG_RESIDUAL_TOLERANCE = 1e-15  # the least curvature, over the diagonal, that rounding preserves
# The estimate has settled if this many iterations add less than the estimate over this divisor.
CG_WINDOW, CG_SETTLED_DIVISOR = 8, 10
CG_BOUND_FACTOR = 10  # times the tolerance: a settled estimate needs an upper bound this close
CG_PROBE_ITERATIONS = 50  # from a random vector, in search of negative curvature
CG_PROBE_TOLERANCE = 1e3  # for each parameter; it replaces the allowed suboptimality in that search

# --- The solver loop ---
SLOW_PROGRESS_RATIO = 0.1  # Newton's method near a regular minimum gains far more in a step
STAGNATION_RATIO = 0.8  # far from the optimum, only this is slow enough to suggest separation
VANISHING_SCALE_RATIO = 1e-3  # near a regular minimum, the suboptimality is far below the scale
MIN_THRESHOLD_RATIO = 1e-6  # an optimizer's estimate is recalibrated at least this often
MAX_THRESHOLD_RATIO = 0.25  # and must fall this much before a failed test is repeated
MAX_UNCHECKED_STEP_COUNT = 256  # of L-BFGS, which makes the tests a few percent of its passes
DIVERGENCE_FACTOR = 1e10  # times the initial objective; a step that recovers never climbs so far
MAX_CHUNK_STEP_COUNT = 4096  # in one compiled call, which amortizes its 50 µs of dispatch
MAX_CHUNK_ELEMENT_COUNT = 2**20  # of its records, if they hold the parameters
CHUNK_SECONDS = 0.1  # bounds the delay of Ctrl-C; it affects no result
INITIAL_CHUNK_STEP_COUNT, MAX_CHUNK_GROWTH = 16, 64  # later chunks take half of that time
MAX_BATCH_STEP_COUNT = 20  # a member that needs more would delay its batch, and is fitted alone
MAX_PROGRAM_COUNT = 16  # compiled loops that are kept; each holds 5 MB and 100 memory maps

# --- Optimizers ---
# The fraction of the predicted decrease that a step must achieve. Newton's step achieves half;
# the customary 1e-4 would let it oscillate across a minimum of |z − y|^1.5.
ARMIJO_COEFFICIENT = 0.05
MAX_LINE_SEARCH_TRIALS = 40
BACKTRACKING_RANGE = (0.1, 0.5)  # of one trial step over the last: a parabola can misjudge it
ASCENT_BACKTRACKING = 1e-4  # if projection made the step an ascent, only a far shorter one descends
MAX_STEP_GROWTH = 1e3  # over the parameters' size, once a full step has been rejected
VALUE_NOISE = 1e-12  # a smaller relative change in the objective may be rounding error
FLOAT32_VALUE_NOISE = 1e-6  # the same on a float32 copy of the design
STEP_NOISE = 1e-9  # and so may the change from a smaller relative step
MAX_SEMIDEFINITE_SHIFT = 1e-6  # a Hessian that needs a larger relative shift is indefinite
SHIFT_RANGE = (1e-17, 1e20)  # relative to the diagonal: from rounding error to a negligible step
# A shift grows fast while it is too small to change the step, then slowly, to stay minimal.
MAX_SMALL_SHIFT, SMALL_SHIFT_GROWTH, SHIFT_GROWTH = 1e-5, 1e3, 4.0
SHORT_STEP_SIZE = 0.3  # a line search that ends below this shows a poor model, so damping increases
MIN_DAMPING_STEP_SIZE = 1e-3  # damping is divided by the step size, but by no less than this
MIN_INCREASED_DAMPING = 1e-4  # lets damping grow from 0
DAMPING_DECAY, MIN_DAMPING = 4, 1e-8  # after full steps it returns to 0, for quadratic convergence
MAX_EXACT_DAMPING = 1e-3  # a Hessian with less damping serves the convergence test too
MIN_ENTERING_SCORE = 0.1  # of the best: more entering variables make a singular reduced Hessian
MIN_KKT_VIOLATION = 1e-10  # of the gradient: less may be rounding error, and could cause a cycle
# These bound the active-set method if it cycles; a round frees or fixes at least one variable.
BASE_ACTIVE_SET_ROUNDS, ACTIVE_SET_ROUNDS_PER_PARAMETER = 100, 10
MIN_REUSE_GAIN = 4  # a step with a reused Hessian must divide the suboptimality by this
MIN_CHORD_GAIN = 10  # the same without BFGS updates
MIN_HESSIAN_BOUND = 0.01  # of the current over a reused Hessian; a looser bound wastes steps
MIN_REUSE_STEP_SIZE = 0.01  # a shorter step shows that the reused Hessian is far off
MIN_BFGS_CURVATURE = 1e-8  # observed over assumed; less would make the update nearly singular
FIRTH_EXTRA_REUSE_STEPS = 10  # beyond the one step for each parameter that BFGS updates need
LBFGS_SCALE_GROWTH = 4  # lengthens the next step where the last one found no curvature
LBFGS_RESCALE_STEPS = (4, 16, 64)  # the Hessian's diagonal changes most in the first steps
# It is recomputed if the step count times the decrease since the last time exceeds this many
# `Curvature.scale`: a small change repays a pass only in a long run.
MIN_RESCALE_DECREASE = 8
# Of the class means' second moment, to subtract from the Gram matrix. All of it would leave the
# intercept no variance, and the second value is for a subsample whose means are far off.
CLASS_MEAN_FRACTIONS = (0.9, 0.0)
# A class has few uncertain rows, so in most directions its curvature is below the mean, and the
# ridge matters more than the mean suggests.
CLASS_RIDGE_FACTOR = 3
MINIBATCH_CHUNK_ELEMENT_COUNT = 2**17  # rows × columns in one compiled call
MIN_PERMUTATION_ROW_COUNT = 2**16  # fewer rows are shuffled for several epochs at once
MAX_SHUFFLE_ELEMENT_COUNT = 2**22  # 32 MB: the part of a stream that is shuffled in memory
MAX_COMPILED_MINIBATCH_COLUMNS = 4096  # wider batches are not made dense
MAX_NEWTON_PARAMETER_COUNT = 10_000  # for a named `Newton`, whose Hessian then takes 800 MB
# Minibatch epochs are merged into one round while a run keeps this many, up to this length.
MIN_MINIBATCH_ROUND_COUNT, MAX_ROUND_UPDATE_COUNT = 16, 2**17
LIPSCHITZ_TOLERANCE = 1e-8  # of the Lanczos iteration, far finer than a step size needs
MIN_CONDITION_EIGENVALUE = 1e-14  # of the equilibrated Hessian bound; less is rounding error

# --- Diagnosing first-order runs ---
MIN_TREND_LENGTH = 10  # records; a shorter history shows no trend
FIXED_RUN_RISE_FACTOR = 100  # times the initial objective: with tol=0, less may be temporary
RECENT_RECORD_DIVISOR, STALL_ULP_COUNT = 10, 4  # the last tenth varies only by rounding error
MAX_RISING_FRACTION = 0.25  # of the later steps; with more, the step size is too large

# --- Functions and models ---
MAX_TRUST_REGION_SIZE = 512  # parameters; each step's eigendecomposition then takes 40 ms
INITIAL_RADIUS = 0.1  # of the parameters' size: a longer first step can land on a plateau
# Of the actual over the predicted decrease: the radius shrinks below one and grows above the other.
SHRINK_RATIO, EXPAND_RATIO = 0.25, 0.75
RADIUS_SLACK = 1.05  # a step this much longer than the radius is close enough to the boundary
NULL_EIGENVALUE_ULP_COUNT, NULL_SLOPE_ULP_COUNT = 8, 4  # the rounding error of `eigh`
TRUNCATED_CG_TOLERANCE_RANGE = (1e-4, 0.1)  # a more exact step costs more products than it saves
MIN_THREADED_PARAMETER_COUNT = 64  # for fewer, limiting BLAS threads is not worth its cost
MIN_RELATIVE_SCALING = 0.3  # no parameter may change by much more of itself than the stiffest
SCALING_DECAY = 0.9  # per step, since curvature that has just vanished may return
GAUSS_NEWTON_MIN_GAIN = 0.01  # of the objective, per step; with less, the residuals are large
MAX_IDLE_STEP_COUNT = 60  # Newton's method gains ten digits of a quartic's minimizer in as many
UNDERFLOW_LEVEL = 1e-100  # of the decrease so far: stop before an asymptote rounds to a plateau
MAX_PARAMETER_GROWTH = 1e50  # beyond this the objective is taken to have no lower bound
ZERO_MINIMUM_FACTOR = 1e-6  # times `tol` and the decrease so far: the start's rounding error
MIN_RELATIVE_DIAGONAL = 1e-14  # a smaller element of a Hessian may be rounding error
NULL_SPACE_EIGENVALUE = 1e-10  # of the scaled Hessian; below it a step is mostly rounding error
PROBE_LENGTHS = (1e-1, 1e-2, 1e-4)  # relative to the parameters, around a singular point
MAX_PROBE_DIRECTION_COUNT = 16
EQUILIBRATION_ROUND_COUNT, EQUILIBRATION_PROBE_COUNT = 3, 4  # as costly as a short CG solve
LANCZOS_STEP_COUNT = 40  # resolves eigenvalues of about 0.1% of the largest
MAX_CHEAP_ELEMENT_COUNT = 2**17  # read and written by a function that needs no optimized code
MAX_UNBATCHED_SIZE = 16  # parameters; up to here, a call for each costs less than compiling vmap
MAX_KERNEL_BATCH_ELEMENT_COUNT = 2**22  # directions × elements, which bounds a kernel's memory
MAX_KERNEL_DIRECTION_COUNT = 128  # in one call; this many already amortize its dispatch
MAX_MODEL_BLOCK_ELEMENT_COUNT = 2**22  # rows × parameters of a Jacobian that is held whole
MAX_KERNEL_COUNT = 64  # compiled derivatives that are kept; each is far smaller than a loop

# --- Preconditioning ---
MIN_GRAM_RCOND = 1e-9  # below this the Gram matrix has too few digits, and QR replaces it
ALIASING_TOLERANCE = 1e-13  # relative: what storing and combining columns leaves of a true zero
MAX_IMPLICIT_CENTER = 1e3  # in spreads: a larger center must be subtracted element by element
MIN_FLOAT64_RCOND = 1e-5  # below this, rounding in Xᵀ·gradient costs digits that show
MAX_COPY_ELEMENT_COUNT = 2**28  # 2 GB: the largest dense copy of a sparse matrix
MAX_IMPLICIT_WHITENING = MIN_GRAM_RCOND**-0.5 / 10  # a larger amplification cancels too many digits
MIN_MEAN_SQUARE = 1e-290  # of a column: below this it is constant, or its squares underflow
MIN_COLUMN_MAGNITUDE = 1e-100  # of its sum and its center, which tell those two cases apart
RCOND_PIVOT_FACTOR = 100  # a Cholesky pivot seldom exceeds rcond by more, and is free to check

# --- Starts, subsamples and working sets ---
# Log-odds at a start, on the wrong side and on either: beyond these, curvature is too small.
MAX_DISCRIMINANT_ERROR, MAX_DISCRIMINANT = 12, 36
MAX_SUBSAMPLE_ELEMENT_COUNT = 2**24
MIN_SUPPORT_COUNT = 24  # sampled rows that a column or a target value needs
MAX_USED_COLUMN_FRACTION = 0.8  # of a sparse matrix; with more, a copy of them saves too little
MAX_SUBSAMPLE_STEP_COUNT = 25  # a subsample that needs more is probably separated
SUBSAMPLE_TOLERANCE_FACTOR = 0.01  # of a subsample's own distance from the full data's optimum
FLOAT32_TOLERANCE = 5e-11  # for a float32 copy of all rows, whose own error is near 1e-11
QUASI_NEWTON_MARGIN = 12.5  # a failed test wastes a Hessian, so aim this far inside `tol`
LBFGS_MARGIN = 100  # its estimate is rougher, and its convergence test costs many passes
MAX_MARGIN_OVERLAP = 5  # the part of a margin that REFERENCE_WEIGHT's scaling may provide
# Softmax starts at the best of these multiples of a Newton step from 0, which is far too long if
# the classes are many and distinct. Every few rows are enough to choose one.
START_STEP_SIZES, START_ROW_STRIDE = (0, *(1.5**k for k in range(-7, 2))), 11
SUBSAMPLE_EXCESS_DIVISOR = 5  # a start that is worse than the first by scale / this is discarded
MAX_FLOAT32_ELEMENT_COUNT = 2**25  # 134 MB: the largest float32 copy of all rows
MAX_FLOAT32_EXPANSION = 16  # columns over stored elements in a row; a sparser X is not made dense
MIN_ROW_MAJOR_COLUMN_COUNT = 32  # a wider float32 copy keeps the order of X, sparing a transpose
MIN_WORKING_SET_GROWTH = 32  # columns; a working set may also double, so it needs few rounds
SPARE_COLUMN_COUNT = 8  # beyond those that violate their KKT conditions, since they may be next

# --- Separation ---
MAX_LINEAR_PROGRAM_SIZE = 128  # parameters; a larger program is slow and ignores Ctrl-C
MARGIN_TOLERANCE = 1e-8  # in the linear program, whose rows and directions are scaled to 1
MARGIN_VIOLATION_FACTOR = 10  # times that, which allows for the program's own feasibility error
MIN_SEPARATING_MARGIN = 1e3 * MARGIN_TOLERANCE  # so that no such violation can pass for a margin
MIN_CONSTRAINTS_PER_ROUND = 100  # fewer would only add rounds, each a pass over the data
MIN_PROJECTED_MARGIN = 1e-2  # a projection or a Newton step that moves no margin more has vanished
PROJECTION_CG_TOLERANCE, MAX_PROJECTION_CG_ITERATIONS = 1e-11, 1000  # far inside its tolerance
# A column is named as separating above these sizes, which exceed each method's error: in the linear
# program's solution, and as a fraction of the largest in a projection.
MIN_PROGRAM_COMPONENT, MIN_PROJECTION_COMPONENT = 1e-6, 1e-3
CHIEF_COLUMN_DIVISOR = 4  # complete separation names the columns within this factor of the largest
PROJECTION_TOLERANCE = 1e-6  # of the largest margin, which allows for the error of CG
MIN_DIVERGING_FRACTION = 1e-4  # of the largest entry of a separated fit's last Newton step
MAX_CUTTING_PLANE_ROUNDS = 100
MAX_PROJECTION_ROUNDS = 10
RECESSION_STEPS = (20, 300)  # Newton steps, each of which divides an exponential tail by e
MIN_RECESSION_STEP = 0.01  # in standardized units; steps towards a finite optimum end far shorter
RECESSION_COMPONENT = 1e-3  # of a step's largest component: smaller ones are still converging

# --- Piecewise-linear losses ---
# From one width to the next: while many rows are near their kinks, and once single rows matter.
SMOOTHING_FACTORS = (0.1, 0.2)
# A stage ends at this Newton decrement over the expected gap, which is enough to start the next.
STAGE_PRECISION = 0.1
# The dual slopes may need more, so the last stage repeats with this factor, to rounding level.
STAGE_PRECISION_FACTOR, MIN_STAGE_PRECISION = 1e-4, 1e-12
MAX_STAGE_STEP_COUNT = 50  # a stage usually takes 5
STAGE_DAMPING = 0.03  # lets a step see the rows that it would carry across their kinks
STAGE_DAMPING_GROWTH = 4  # after a short step; after a full one, damping halves
UNDAMPED_TARGET_DIVISOR = 10  # this far inside a stage's target, an undamped step confirms it
MAX_STAGE_CG_ITERATIONS = 3000  # the Hessian's condition number grows as 1/width
STAGE_CG_TOLERANCES = (1e-2, 1e-8)  # of a damped step, and of one that supplies the dual slopes
MAX_CERTIFIED_GAP_RATIO = 1e3  # over the tolerance; a larger expected gap is not worth a pass
SCREENING_DISTANCES = (12, 50, 400)  # in widths, tried in turn; at 12, curvature is down to 2e-5
NULL_MODEL_WIDTH = 1e-5  # of the kinks' spread: above the error of a fit, and below most residuals
BISECTION_RANGE, BISECTION_STEP_COUNT = 16, 30  # in those widths: past the smoothing, to 8 digits
KINK_SAMPLE_SIZE = 256  # in each block, which is enough for a median and a spread
SCREENING_SAMPLE_SIZE = 32  # sampled rows among those kept, which fixes their count to about 20%
MIN_SCREENED_ROW_COUNT = 900  # fewer cost as much, since they fill the short kernel
SCREENED_ROWS_PER_PARAMETER = 20  # so that rows far from their kinks rarely cross them
MAX_SCREENED_FRACTION = 0.4  # of the rows; copying more saves nothing

# --- Blocks and kernels ---
BLOCK_ELEMENT_COUNT = 2**20  # 8 MB stays in cache between matvec and rmatvec
MIN_THREADED_ELEMENT_COUNT = 3 * 2**20  # one thread reads fewer before others could help
MIN_THREADED_COLUMN_COUNT = 128  # from here, a Gram matrix repays threads on fewer elements too
TILE_ELEMENT_COUNT = 2**14  # 128 kB stays in the L2 cache
# In one compiled call. Two such windows are the least data on which tiles repay their compilation.
TILE_WINDOW_ELEMENT_COUNT = 2**22
MAX_BLOCK_ROW_COUNT = 2**16
MAX_BLOCKS_PER_TASK = 16  # fewer tasks cost less to schedule, but delay Ctrl-C
# A kernel call costs 20 µs plus 7 ns a row, and each length costs one compilation of 50 ms.
KERNEL_LENGTHS = (1024, 8192)
MAX_SHORT_KERNEL_ROW_COUNT = 3 * KERNEL_LENGTHS[0]
BATCH_KERNEL_LENGTH = 2**15  # for the concatenated rows of a batch: a third less time for each
MAX_PENDING_KERNEL_COUNT = 4  # queued calls keep XLA's thread awake, which saves 40 µs each
MAX_KERNEL_ELEMENT_COUNT = 2**15  # rows × outputs, which keeps a vector loss in the L2 cache

# --- Devices ---
DEVICE_BLOCK_ELEMENT_COUNT = 2**25  # an accelerator needs few, large launches
# A smaller array on one accelerator is fitted on the host, before one device program could compile.
MAX_HOST_COPY_ELEMENT_COUNT = 2**19
MIN_DEVICE_LOOP_ELEMENT_COUNT = 2**21  # on less data, a compiled loop is faster on the CPU
MAX_DEVICE_PROGRAM_COUNT = 256  # that are kept; each device and each shape needs its own

# --- Batches of fits ---
REGULAR_STEP_COUNT = 8  # Newton steps; a group that needs more is probably separated
MAX_PREDICTED_STEP = 1  # in a standardized coefficient: a Taylor series is unreliable beyond it
GROUP_MARGIN = 1e3  # inside `tol`, so that the last Hessian gives six digits of a standard error
PENALTY_BATCH_SIZE = 25  # more would share a pass, but their curvatures and starts differ too much
GRAM_COLUMNS_PER_MEMBER = 6  # a Gram matrix this wide costs as much as a pass of the batch
BATCH_HESSIAN_ELEMENT_COUNT = 2**21  # members × parameters²: the loop holds several such arrays
ROW_WIDTH_PER_MEMBER = 6  # elements that a pass allocates, which sets the length of its blocks
# A lasso batch is fitted on a copy of its candidate columns, if that saves enough to repay a pass.
MAX_RESTRICTED_FRACTION, MIN_RESTRICTED_COLUMN_COUNT, MIN_RESTRICTED_BATCH_SIZE = 0.25, 96, 6
MIN_BATCH_CANDIDATE_RATIO = 0.75  # of |gradient| / l1, as predicted by a subsample's Hessian
# A lasso path this wide spends more on a batch's Hessians than the batch saves in passes.
MIN_WIDE_PATH_COLUMN_COUNT, MAX_WIDE_PATH_ASPECT_RATIO = 256, 32  # the latter in rows per column
MAX_EXTRAPOLATION = 2  # along a path, in units of the distance between the last two optima
MAX_FACTORIZED_SIZE = 6000  # parameters in a path's working set, whose Hessian then takes 290 MB
MAX_HESSIAN_FRACTION = 0.5  # of the elements of X, if it exceeds MAX_DENSE_HESSIAN_SIZE
MIN_CANDIDATE_RATIO = 0.97  # of |gradient| / l1 at a predicted optimum: such a column may enter
MAX_BATCHED_HESSIAN_COST = 2**21  # rows × parameters²; a larger group gains nothing from a batch
MAX_ELIMINATION_SIZE = 14  # parameters; up to here, elimination across a batch beats LAPACK calls
BATCH_ROW_COUNT = 2**17  # members × rows: enough to outweigh Python's overhead, within the cache

# --- The choice of method ---
MAX_SMALL_ELEMENT_COUNT = 2**19  # rows × parameters: a copy fits in cache, and steps are cheap
MAX_DENSE_HESSIAN_SIZE = 2048  # parameters; a larger matrix costs too much time and memory
MAX_CHEAP_HESSIAN_SIZE = 48  # parameters; a larger Hessian costs more steps than it saves
MAX_DENSE_MULTICLASS_SIZE = 256  # beyond this, a Gram matrix for each class pair costs too much


class SolverConfig(NamedTuple):
    is_tiny: bool  # Python's overhead outweighs the arithmetic
    is_small: bool  # copy the design, refine to rounding level, and compile first-order loops
    refinement_tol: float  # for Newton's method
    use_dense_hessian: bool
    reuse_hessian: bool  # correct it by BFGS updates between recomputations
    use_gram_preconditioner: bool  # with L-BFGS, in place of a Hessian
    use_working_set: bool  # under l1
    use_row_space: bool  # under l2


def select_solver_config(row_count: int, column_count: int, output_count: int) -> SolverConfig:
    """Choose by size alone, never by a timer or a cache, so that fits are reproducible."""
    size = (column_count + 1) * output_count
    has_few_rows = row_count < column_count and row_count * output_count < MAX_DENSE_HESSIAN_SIZE
    is_tiny = row_count * size <= MAX_FULL_REFINEMENT_ELEMENT_COUNT
    refinement_tol = REFINEMENT_TOLERANCE if is_tiny else PARTIAL_REFINEMENT_TOLERANCE
    return SolverConfig(
        is_tiny=is_tiny,
        is_small=row_count * size <= MAX_SMALL_ELEMENT_COUNT,
        refinement_tol=refinement_tol if row_count * size <= MAX_SMALL_ELEMENT_COUNT else math.inf,
        use_dense_hessian=size <= MAX_DENSE_HESSIAN_SIZE,
        reuse_hessian=size > MAX_CHEAP_HESSIAN_SIZE or row_count * size > MAX_SMALL_ELEMENT_COUNT,
        use_gram_preconditioner=output_count > 2
        and size > MAX_DENSE_MULTICLASS_SIZE
        and column_count < MAX_DENSE_HESSIAN_SIZE,
        # With many rows, a pass to check the other columns costs more than their Hessian.
        use_working_set=size > 1024 or (size > 256 and row_count < 8 * size),
        use_row_space=has_few_rows and row_count * column_count <= MAX_SUBSAMPLE_ELEMENT_COUNT // 2,
    )


def select_subsample_size(
    row_count: int, column_count: int, output_count: int, is_streamed: bool
) -> int:
    """Return 0 if a subsample would save nothing.

    Each step with its Hessian divides the suboptimality by about its rows over the columns.
    """
    width = column_count + 1
    sufficient = MAX_SUBSAMPLE_ELEMENT_COUNT // width if is_streamed else max(600 * width, 2**15)
    size = int(
        max(min(row_count // 8, sufficient), 16 * width * output_count**0.5, KERNEL_LENGTHS[1] // 2)
    )
    return size if 4 * size <= row_count else 0
