"""Class labels and category levels: when two are equal, their order, and the positive class."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax._utils.typing import IntArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing.column_parsing import read_column
from lr_jax.preprocessing.columns import Label, LabelColumn, check_complete, to_label_column

MISSING_CODE, UNSEEN_CODE = -1, -2
MAX_TYPO_FRACTION = 0.05  # of a label's rows: a variant of case this rare is merged unquestioned

# Normalized (negative, positive) pairs. Any other pair of labels needs `positive=`.
KNOWN_BINARY_LABELS = {("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true")}


class EncodedLabels(NamedTuple):
    """Each row's index into `classes`. Of two ordered classes, the second is the positive one."""

    codes: IntArray
    classes: tuple[Label, ...]


def format_label(label: Label) -> str:
    """Return the label as text. 2 and 2.0 give the same text, as do a date and its midnight."""
    if isinstance(label, datetime):
        return str(label.astimezone(UTC) if label.tzinfo else label).removesuffix(" 00:00:00")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def normalize_label(label: Label) -> str:
    """Return the label's text, case-folded and with its whitespace collapsed."""
    return " ".join(format_label(label).split()).casefold()


def is_numeric_label(label: Label) -> bool:
    try:
        return math.isfinite(float(label))
    except ValueError, TypeError, OverflowError:
        return False


def sort_labels(labels: Collection[Label]) -> list[Label]:
    """Sort by value if every label is numeric, else as text."""
    if all(map(is_numeric_label, labels)):
        return sorted(
            labels,
            key=lambda label: (label if isinstance(label, int) else float(label), str(label)),
        )
    return sorted(labels, key=str)


def merge_labels(
    counts: Counter[Label], subject: str, exact: bool, is_subset: bool = False
) -> tuple[Counter[Label], list[str]]:
    """Merge labels with equal normalized text under the most frequent one. Also return notes."""
    if exact or not all(isinstance(label, str) for label in counts):
        return counts, []
    groups: dict[str, list[str]] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups.setdefault(normalize_label(label), []).append(label)
    for key, group in groups.items():
        if is_subset:  # all rows have passed this check, and a subset's proportions differ
            break
        if len(group) > 1 and (len(groups) == 1 or _may_be_distinct(key, group, counts)):
            raise InputValueError(
                f"the labels {format_list(group)} of {subject} differ only by case or spaces",
                remedy=t"If they are distinct, pass {Option('exact_labels', True)}; "
                t"otherwise spell them alike",
            )
    merged = {group[0].strip(): sum(counts[label] for label in group) for group in groups.values()}
    return Counter(merged), [
        f"In {subject}, {format_list(group)} are read as one label."
        for group in groups.values()
        if len(group) > 1
    ]


def _may_be_distinct(key: str, variants: list[str], counts: Counter[Label]) -> bool:
    """Return True if case probably carries meaning, as in the genotypes AA, Aa and aa.

    Rare variants are typing errors, and so are a word's lower, upper and title cases.
    """
    totals: Counter[str] = Counter()
    for label in variants:
        totals[" ".join(label.split())] += counts[label]
    _, *minority_counts = sorted(totals.values(), reverse=True)
    if sum(minority_counts) <= max(1, MAX_TYPO_FRACTION * totals.total()):
        return False
    is_word = len(set(filter(str.isalpha, key))) >= 3 or key in ("no", "y", "n")
    is_plain_case = [s in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in totals]
    return not is_word or is_plain_case.count(False) > 1


def match_labels(column: LabelColumn, levels: Sequence[Label], exact: bool) -> IntArray:
    """Return each row's index into `levels`, or MISSING_CODE, or UNSEEN_CODE."""
    get_key = format_label if exact else normalize_label
    indices = {get_key(level): index for index, level in enumerate(levels)}
    lookup = [indices.get(get_key(label), UNSEEN_CODE) for label in column.labels]
    return np.array([*lookup, MISSING_CODE])[column.codes]


def order_binary_classes(classes: tuple[Label, ...], positive: Label = None) -> tuple[Label, Label]:
    """Return the classes as (negative, positive). Sort order never decides which is positive."""
    if len(classes) == 1:
        raise InputValueError(f"y has only one class, {classes[0]!r}; two are needed", argument="y")
    if len(classes) != 2:
        raise InputValueError(
            f"y has {len(classes):,} classes where two are needed: {format_list(classes)}",
            argument="y",
        )
    if positive is not None and positive not in classes:
        raise InputValueError(
            t"{Option('positive', positive)} is not a label of y, which has {format_list(classes)}",
            argument="positive",
        )
    for first, second in (classes, classes[::-1]):
        is_known = (normalize_label(first), normalize_label(second)) in KNOWN_BINARY_LABELS
        if is_known if positive is None else second == positive:
            return first, second
    raise InputValueError(
        f"y has the labels {format_list(classes)}",
        argument="y",
        remedy=t"Say which is the event with {Option('positive')}, "
        t"for example {Option('positive', classes[0])}",
    )


def encode_labels(y: Any, name: str = "y") -> EncodedLabels:
    """Return the distinct labels in Python's sort order, and each row's index among them."""
    if isinstance(y, EncodedLabels):
        return y
    column = to_label_column(read_column(y, name, exact_integers=True), name)
    check_complete(column, name)
    present = column.count_labels()
    classes = sorted(present, key=None if all(isinstance(c, int | float) for c in present) else str)
    is_sorted = classes == column.labels
    codes = column.codes if is_sorted else match_labels(column, classes, exact=True)
    return EncodedLabels(codes, tuple(classes))
