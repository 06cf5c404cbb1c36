"""Fitting a `Schema`: each feature's levels and fill, a formula's bases, and the coding."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option
from lr_jax.errors import InputValueError
from lr_jax.preprocessing import labels
from lr_jax.preprocessing.bases import Distribution, PolynomialBasis, SplineBasis
from lr_jax.preprocessing.batch import ColumnType
from lr_jax.preprocessing.columns import Label
from lr_jax.preprocessing.design import Factor, TermBlock, select_contrasts
from lr_jax.preprocessing.expressions import Expression
from lr_jax.preprocessing.features import Feature
from lr_jax.preprocessing.formula import Formula, Variable
from lr_jax.preprocessing.schema import Schema
from lr_jax.preprocessing.statistics import ColumnStatistics
from lr_jax.preprocessing.term_values import select_penalized_labels

MAX_FORMULA_TERM_COUNT = 1_000_000
MAX_INTERACTION_NNZ_PER_ROW = 20_000  # stored values, summed over a formula's interactions

type DistributionFitter = Callable[[Schema, list[Expression]], list[Distribution]]


class FeatureOptions(NamedTuple):
    """The arguments of `Problem` that determine its features."""

    missing: str
    categorical: Collection[str]  # without the columns that only a formula's C() names
    exact_labels: bool
    reference_levels: Mapping[str, Label]
    formula: Formula | None
    offset: str | bool
    exposure: str | bool
    is_subset: bool = False  # the rows are a training split, which may lack a reference level

    @property
    def requested_categories(self) -> list[str]:
        return [*self.categorical, *(self.formula.categorical_names if self.formula else ())]


class UncodedSchema(NamedTuple):
    """A fitted schema whose categories' coding is still open: it depends on the penalty."""

    schema: Schema
    interactions: list[tuple[Factor, ...]] | None  # None without a formula

    def select_penalized_labels(
        self, penalties: Mapping[str, Any], has_intercept: bool
    ) -> frozenset[str]:
        """Return the labels of the categorical terms that `penalties` apply to."""
        if not self.schema.categorical_names or not any(
            type(p) not in (int, float) or p for p in penalties.values()
        ):
            return frozenset()
        schema = self.apply_coding(frozenset(), has_intercept)
        categorical = {b.label for b in schema.blocks if any(f.levels for f in b.factors)}
        expanded = self.apply_coding(categorical, has_intercept)
        return select_penalized_labels(penalties, schema, expanded) & categorical

    def apply_coding(self, penalized_labels: Collection[str], has_intercept: bool) -> Schema:
        """Give penalized categories a term for every level, so that no level is special.

        Two levels beside an intercept keep one term: its penalty is already symmetric.
        """

        def code_for_penalty[T: (Feature, Factor)](item: T, is_main_effect: bool = True) -> T:
            if not item.levels or (len(item.levels) == 1 and is_main_effect and has_intercept):
                return item
            is_symmetric = len(item.levels) == 2 and is_main_effect and has_intercept
            return replace(item, full=not is_symmetric, penalized=True)

        if self.interactions is None:
            if not penalized_labels:
                return self.schema
            features = tuple(
                code_for_penalty(f) if f.name in penalized_labels else f
                for f in self.schema.features or ()
            )
            width = sum(feature.to_factor().width for feature in features)
            return replace(self.schema, features=features, width=width)
        design = []
        contrasts = select_contrasts(self.interactions, has_intercept)
        for factors, blocks in zip(self.interactions, contrasts, strict=True):
            label = ":".join(factor.label for factor in factors)
            if label in penalized_labels:
                design.append(
                    TermBlock(label, tuple(code_for_penalty(f, len(factors) == 1) for f in factors))
                )
                continue
            for block in blocks:
                coded = (replace(f, full=True) if is_full else f for f, is_full in block.items())
                design.append(TermBlock(label, tuple(coded)))
        _check_design_size(design)
        return replace(
            self.schema, width=sum(block.width for block in design), design=tuple(design)
        )


def fit_schema(
    statistics: ColumnStatistics, options: FeatureOptions, fit_distributions: DistributionFitter
) -> tuple[UncodedSchema, list[str]]:
    """Also return notes on merged and rare labels, constant columns and imputed values."""
    column_count, types = statistics.numeric_column_count, statistics.column_types
    schema = Schema(
        column_count, None, types is not None, options.missing, options.offset, options.exposure
    )
    if unknown := [
        name for name in options.reference_levels if name not in statistics.level_counts
    ]:
        raise InputValueError(
            t"{Option('reference_levels')} names {format_list(unknown)}, which is not a category "
            t"of the model",
            argument="reference_levels",
            column=unknown[0],
            remedy=t"A numeric column also needs {Option('categorical', unknown[:1])}",
        )
    if types is None:
        if options.missing != "impute":
            return UncodedSchema(schema, None), []
        types = {f"x{index}": ColumnType("number") for index in range(column_count)}
    features, notes, start = [], list[str](), 0
    categorical = set(options.requested_categories)
    for name, (kind, size) in types.items():
        missing_count = statistics.missing_counts[f"column {name!r}"]
        if kind == "category":
            feature = _fit_category(name, statistics, options, name in categorical, notes)
        else:
            span = slice(start, start := start + (size or 1))
            feature = Feature(name, kind, size=size)
            if options.missing == "impute":
                means = np.divide(statistics.column_sums[span], statistics.present_counts[span])
                feature = replace(feature, fill=tuple(means.tolist()) if size else float(means[0]))
        features.append(feature)
        if missing_count:
            fill = feature.fill
            text = "the means" if size else f"{fill:.6g}" if isinstance(fill, float) else repr(fill)
            notes.append(
                f"In column {name!r}, {missing_count:,} missing cells are filled with {text}."
            )
    width = sum(len(f.levels) - 1 if f.levels else f.size or 1 for f in features)
    schema = replace(schema, width=width, features=tuple(features))
    if options.formula is None:
        return UncodedSchema(schema, None), notes
    # A numeric column is read as labels if C() names it, yet stays a number outside C().
    numeric_names = {
        name
        for name in options.formula.categorical_names
        if name not in options.categorical
        and name not in statistics.declared_columns
        and all(isinstance(label, int | float) for label in statistics.level_counts[name])
    }
    factors = _fit_factors(options.formula.variables, schema, numeric_names, fit_distributions)
    interactions: dict[frozenset[Factor], tuple[Factor, ...]] = {}
    for variables in options.formula.interactions:
        interaction = tuple(dict.fromkeys(factors[variable] for variable in variables))
        interactions.setdefault(frozenset(interaction), interaction)
    return UncodedSchema(schema, sorted(interactions.values(), key=len)), notes


def _fit_category(
    name: str,
    statistics: ColumnStatistics,
    options: FeatureOptions,
    is_requested: bool,
    notes: list[str],
) -> Feature:
    subject, is_declared = f"column {name!r}", name in statistics.declared_columns
    exact = options.exact_labels or is_declared
    counts, merge_notes = labels.merge_labels(
        statistics.level_counts[name], subject, exact, options.is_subset
    )
    if not (is_requested or is_declared or options.is_subset):
        _check_category(name, counts)
    ordered = statistics.order_labels(subject, counts)
    fill = labels.format_label(max(ordered, key=counts.__getitem__))
    levels = list(dict.fromkeys(map(labels.format_label, ordered)))
    if name in options.reference_levels:
        reference = options.reference_levels[name]
        get_key = labels.format_label if exact else labels.normalize_label
        levels.sort(key=lambda level: get_key(level) != get_key(reference))
        if get_key(levels[0]) != get_key(reference) and not options.is_subset:
            raise InputValueError(
                f"the reference level {reference!r} does not occur in {subject}, which has "
                f"{format_list(levels)}",
                argument="reference_levels",
                column=name,
            )
    notes += merge_notes
    notes += [f"Column {name!r} is constant, so it has no term."] * (len(levels) == 1)
    if rare_labels := statistics.describe_rare_labels(subject, counts):
        notes.append(Message("In ", rare_labels, "."))
    return Feature(
        name, "category", tuple(levels), exact, fill if options.missing == "impute" else None
    )


def _check_category(name: str, counts: Counter[Label]) -> None:
    """Reject text columns that hold numbers or identifiers."""
    row_count = counts.total()
    words = [label for label in counts if not labels.is_numeric_label(label)]
    remedy = t"; or if it is a category, say so with {Option('categorical', [name])}"
    if len(counts) >= 10 and len(words) <= len(counts) / 10:
        beside = f" beside {format_list(words)}" if words else ""
        raise InputValueError(
            f"column {name!r} holds numbers as text{beside}",
            column=name,
            remedy=t"Convert it{remedy}",
        )
    if len(counts) > max(row_count / 2, 50) or len(counts) > 0.9 * row_count > 7:
        raise InputValueError(
            f"column {name!r} has {len(counts):,} distinct values in {row_count:,} rows, such as "
            f"{format_list(list(counts)[:2])}, so it looks like an identifier",
            column=name,
            remedy=t"Leave it out{remedy}",
        )


def _fit_factors(
    variables: list[Variable],
    schema: Schema,
    numeric_names: Collection[str],
    fit_distributions: DistributionFitter,
) -> dict[Variable, Factor]:
    features = {feature.name: feature for feature in schema.features or ()}
    factors, basis_variables = {}, [v for v in variables if v.transform in ("poly", "bs")]
    for variable in variables:
        expression = variable.expression
        is_plain = expression.kind == "column" and variable.transform is None
        if variable.transform == "C" or (is_plain and expression.value not in numeric_names):
            factors[variable] = features[expression.value].to_factor()
            continue
        factors[variable] = Factor(variable.label, expression)
        for name in expression.column_names:
            feature = features[name]
            is_numeric = name in numeric_names or all(map(labels.is_numeric_label, feature.levels))
            if feature.size or not is_numeric:
                content = "lists" if feature.size else format_list(feature.levels, 3)
                raise InputValueError(
                    f"{variable.label} needs one number in each row, but column {name!r} holds "
                    f"{content}",
                    argument="formula",
                    column=name,
                )
    expressions = [variable.expression for variable in basis_variables]
    distributions = fit_distributions(schema, expressions) if expressions else []
    for variable, distribution in zip(basis_variables, distributions, strict=True):
        label, degree = variable.label, variable.degree
        basis: PolynomialBasis | SplineBasis
        if variable.transform == "poly":
            basis = PolynomialBasis.fit(distribution, degree, label)
        else:
            basis = SplineBasis.fit(distribution, degree, variable.df, variable.knots, label)
        if not basis.is_valid:
            raise InputValueError(
                f"{label} overflows or underflows float64",
                argument="formula",
                remedy="Rescale its column",
            )
        factors[variable] = replace(factors[variable], basis=basis)
    return factors


def _check_design_size(design: list[TermBlock]) -> None:
    interactions = [block for block in design if len(block.factors) > 1]
    for subject, sizes, limit in (
        ("terms", {b.label: b.width for b in design}, MAX_FORMULA_TERM_COUNT),
        (
            "values in each row",
            {b.label: b.nnz_per_row for b in interactions},
            MAX_INTERACTION_NNZ_PER_ROW,
        ),
    ):
        if (total := sum(sizes.values())) > limit:
            largest = max(sizes, key=sizes.__getitem__)
            raise InputValueError(
                f"the formula gives {total:,} {subject}, {sizes[largest]:,} of them from "
                f"{largest}; the limit is {limit:,}",
                argument="formula",
            )
