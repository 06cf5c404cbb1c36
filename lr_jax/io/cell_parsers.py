"""Parsers of text columns. Each is inferred from a sample and then enforced on every cell."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from string.templatelib import Template

import pyarrow as pa
import pyarrow.compute as pc

from lr_jax._utils.messages import Message, Option
from lr_jax.errors import InputValueError
from lr_jax.io.arrow_utils import find_first_true, make_string_array, nullify_values, set_null
from lr_jax.io.read_options import normalize_unicode


def _expand_cases(words: str) -> frozenset[str]:
    return frozenset(s for w in words.split() for s in (w, w.lower(), w.upper(), w.title()))


MISSING_VALUES = _expand_cases("NA N/A #N/A <NA> NaN null ? \\N") - {"Na", "Nan"} | {""}
# In a text column the additional values may be labels.
MISSING_NUMBERS = MISSING_VALUES | _expand_cases("None NaN NaT n.a. - -- .")

_PLAIN_NUMBER = r"([0-9]+({0}[0-9]*)?|{0}[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity)"
_GROUPED_NUMBER = "[1-9][0-9]{{0,2}}([{1} '\u00a0\u202f][0-9]{{3}})+({0}[0-9]*)?"
_GROUPING_MARK = {".": ",", ",": "."}
# Also matches currency amounts and unsplit rows, so that they are rejected, not made categories.
NUMBER_LIKE = re.compile(
    r"(?!(?=\d+(\.\d+){2,}$)(?!\d+(\.\d{3})+$))"  # not 1.2.3, unless it is like 1.234.567
    r"[-+−($€£' ]*[.,]?\d([\d.,;'\s]|[eE][-+]?\d|[;\s]-)*[-%)$€£]?"
)
DATE_LIKE = re.compile(r"(\d{1,4}[-/. ]\w{1,9}[-/. ]|[A-Za-z]{3,9} \d\d?, )\d{1,4}([ T]\d.*)?")
_ISO_DATE_FORMAT = "%Y-%m-%d"
_DATE_FORMATS = (
    *(_ISO_DATE_FORMAT, "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y"),
    *("%B %d, %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_CLOCK_PATTERN = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?")
_TRUE_VALUES = _expand_cases("true t yes y 1 1.0")
_FALSE_VALUES = _expand_cases("false f no n 0 0.0")


class CellError(InputValueError):
    """The first cell of `mask` is invalid. The source adds its file, column and row number."""

    def __init__(self, mask: pa.Array, cause: str | Template, remedy: str | Template) -> None:
        super().__init__(cause, row=find_first_true(mask), remedy=remedy)


@dataclass(frozen=True)
class TextParser:
    missing_values: frozenset[str]
    rejects_numbers: bool = False  # the sample had too few labels to rule out a numeric column
    is_verbatim: bool = False
    narrow_type = None

    def parse(self, cells: pa.Array) -> pa.Array:
        cells = nullify_values(cells, self.missing_values)
        if not self.is_verbatim and pc.string_is_ascii(cells).false_count:
            encoded = cells.dictionary_encode()
            labels = map(normalize_unicode, encoded.dictionary.to_pylist())
            cells = make_string_array(labels).take(encoded.indices)
        distinct = pc.unique(cells).drop_null()[:200].to_pylist() if self.rejects_numbers else []
        if len(distinct) > 20 and matches_majority(NUMBER_LIKE, distinct):
            numbers = make_string_array(filter(NUMBER_LIKE.fullmatch, distinct))
            raise CellError(
                pc.is_in(cells, value_set=numbers),
                "is a number in a column that starts with text",
                t"If that text marks missing values, list it in {Option('na')}",
            )
        return cells


@dataclass(frozen=True)
class NumberParser:
    missing_values: frozenset[str]
    decimal: str
    allows_grouping: bool
    is_plain: bool  # the sample needs no cleaning, so the CSV parser may convert the column
    type: pa.DataType
    narrow_type: pa.DataType | None  # fits the sample; only the whole column can confirm it
    is_point_ambiguous: bool  # whether 1.234 may be over a thousand

    def parse(self, cells: pa.Array) -> pa.Array:
        if pa.types.is_string(cells.type):
            cells = self._parse_text(nullify_values(cells, self.missing_values))
        return nullify_values(cells, [v.replace(self.decimal, ".") for v in self.missing_values])

    def _parse_text(self, cells: pa.Array) -> pa.Array:
        if (
            self.is_point_ambiguous
            and (mask := pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")).true_count
        ):
            cause = "has a point that may group thousands"
            raise CellError(mask, cause, _recommend_one_of("decimal", ".,"))
        is_integer = self.type == pa.int64()
        if self.decimal == "." and not is_integer:
            with suppress(pa.ArrowInvalid):  # most batches need no cleaning
                return cells.cast(self.type)
        cells = pc.replace_substring(cells, "−", "-")
        pattern = _make_number_pattern(self.decimal, self.allows_grouping)
        is_valid = pc.match_substring_regex(cells, "^[-+]?[0-9]+$" if is_integer else pattern)
        if (is_invalid := pc.invert(is_valid)).true_count:
            raise CellError(is_invalid, *self._diagnose_value(cells.filter(is_invalid)[0].as_py()))
        ignored = f"^[+]|[{_GROUPING_MARK[self.decimal]} '\u00a0\u202f]"
        cells = pc.replace_substring_regex(cells, ignored, "")
        return pc.replace_substring(cells, ",", ".").cast(self.type)

    def _diagnose_value(self, value: str) -> tuple[str, Message]:
        marks = [mark for mark in ".," if re.match(_make_number_pattern(mark, True), value)]
        if marks and self.type != pa.int64():
            return "does not have the expected decimal mark", _recommend_one_of("decimal", marks)
        if re.search(r"\d[;\s]+-?\d", value):
            option = Option("separator", " ")
            return "is not one number", Message(t"If it is several cells, pass {option} or similar")
        option = Option("na", [value[:60]])
        return "is not a number", Message(t"If it marks a missing value, pass {option}")


@dataclass(frozen=True)
class DateParser:
    missing_values: frozenset[str]
    format: str
    has_zone: bool
    narrow_type: pa.DataType | None

    def parse(self, cells: pa.Array) -> pa.Array:
        return _parse_distinct(
            nullify_values(cells, self.missing_values),
            self._format_iso,
            pa.timestamp("us", "UTC" if self.has_zone else None),
        )

    def _format_iso(self, value: str) -> str:
        if timestamp := _parse_timestamp(value, self.format):
            if bool(timestamp.tzinfo) != self.has_zone:
                cause = f"has {'no' if self.has_zone else 'a'} time zone, unlike the first cell"
                raise InputValueError(cause, remedy="Give every cell a time zone, or none")
            return timestamp.isoformat()
        if re.fullmatch(r"\d{5}([.,]\d+)?", value):  # the epoch may be 1900 or 1904
            raise InputValueError(
                "may be a spreadsheet's serial number for a day",
                remedy="Format the column as dates and save it again",
            )
        option = Option("date_format", self.format)
        raise InputValueError(t"does not match {option}", remedy="Correct the cell or the format")


@dataclass(frozen=True)
class ClockParser:
    """Durations or times of day, as pandas, Python and spreadsheets write them."""

    missing_values: frozenset[str]
    type: pa.DataType  # in microseconds
    narrow_type = None

    def parse(self, cells: pa.Array) -> pa.Array:
        cells = nullify_values(cells, self.missing_values)
        return _parse_distinct(cells, self._format_microseconds, pa.int64()).cast(self.type)

    def _format_microseconds(self, value: str) -> str:
        if not (value and (match := _CLOCK_PATTERN.fullmatch(value))):
            raise InputValueError("is not a duration or time", remedy="Write it as 1 days 02:30:00")
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return str(round(((24 * days + hours) * 3600 + 60 * minutes) * 1e6) + round(seconds * 1e6))


@dataclass(frozen=True)
class BooleanParser:
    missing_values: frozenset[str]
    narrow_type = None

    def parse(self, cells: pa.Array) -> pa.Array:
        cells = nullify_values(cells, self.missing_values)
        is_true = pc.is_in(cells, value_set=make_string_array(_TRUE_VALUES))
        is_false = pc.is_in(cells, value_set=make_string_array(_FALSE_VALUES))
        if (is_invalid := pc.and_not(cells.is_valid(), pc.or_(is_true, is_false))).true_count:
            raise CellError(is_invalid, "is neither true nor false", "Correct the cell")
        return set_null(cells.is_null(), is_true)


type CellParser = TextParser | NumberParser | DateParser | ClockParser | BooleanParser


def infer_parser(
    sample: Sequence[str],
    na: frozenset[str],
    decimal: str | None,
    allows_grouping: bool,
    date_format: str | None,
) -> CellParser:
    """Return the parser that suits `sample`. `decimal=None` means that either mark is possible."""
    missing_values = MISSING_NUMBERS | na
    values = [value for value in sample if value not in missing_values]
    if date_format := _infer_date_format(values, date_format):
        narrow_type = None if ":" in "".join(values) else pa.date32()
        return DateParser(missing_values, date_format, _has_zone(values, date_format), narrow_type)
    is_point_ambiguous, decimal = decimal is None, decimal or "."
    is_plain = not _match_numbers(make_string_array(values), decimal).false_count
    is_numeric = is_plain or matches_majority(NUMBER_LIKE, values)
    if not is_numeric or (not values and "None" in sample):
        return TextParser(_get_missing_labels(values) | na, rejects_numbers=len(set(values)) < 10)
    is_integer = bool(values) and all(re.fullmatch(r"[-+]?[0-9]+", value) for value in values)
    needs_int64 = is_integer and 2**53 <= max(abs(float(value)) for value in values) < 2**63
    is_plain = is_plain and not (needs_int64 or is_point_ambiguous)
    arrow_type = pa.int64() if needs_int64 else pa.float64()
    narrow_type = pa.int64() if is_integer else None
    return NumberParser(
        missing_values,
        decimal,
        allows_grouping,
        is_plain,
        arrow_type,
        narrow_type,
        is_point_ambiguous,
    )


def create_expected_parser(
    expected: str | Collection[str],
    sample: Sequence[str],
    na: frozenset[str],
    date_format: str | None,
    training_date_format: str | None,
) -> CellParser:
    """Return the parser of a column known to hold a non-numeric kind, or the given labels."""
    missing_values = MISSING_NUMBERS | na
    if expected == "boolean":
        return BooleanParser(missing_values)
    if expected == "date":
        values = [value for value in sample if value not in missing_values]
        if training_date_format and all(_parse_timestamp(v, training_date_format) for v in values):
            date_format = date_format or training_date_format
        date_format = _infer_date_format(values, date_format) or date_format or _ISO_DATE_FORMAT
        return DateParser(missing_values, date_format, _has_zone(values, date_format), None)
    if expected in ("duration", "time"):
        arrow_type = pa.time64("us") if expected == "time" else pa.duration("us")
        return ClockParser(missing_values, arrow_type)
    is_verbatim = any(normalize_unicode(label) != label for label in expected)
    return TextParser(_get_missing_labels(expected) - set(expected) | na, is_verbatim=is_verbatim)


def matches_majority(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    """Return True if half of the values match, counted by cell or by distinct value."""
    distinct = set(values)
    matches = set(filter(pattern.fullmatch, distinct))
    return bool(matches) and (
        2 * len(matches) >= len(distinct) or 2 * sum(v in matches for v in values) >= len(values)
    )


def find_marked_numbers(columns: Iterable[Sequence[str]]) -> set[str]:
    """Return the cells of numeric columns that contain a point or a comma."""
    numeric_columns = (column for column in columns if matches_majority(NUMBER_LIKE, column[:50]))
    return {cell for column in numeric_columns for cell in column if "." in cell or "," in cell}


def infer_decimal_mark(values: set[str]) -> tuple[str | None, bool]:
    """Return the decimal mark, if a value determines it, and whether thousands are grouped."""
    cells = make_string_array(values)
    point, comma = (_match_numbers(cells, mark, allows_grouping=True) for mark in ".,")
    masks = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    mark = max(masks, key=lambda mark: masks[mark].true_count)
    evidence = cells.filter(masks[mark])
    return mark if len(evidence) else None, _match_numbers(evidence, mark).false_count > 0


def _match_numbers(cells: pa.Array, decimal: str, allows_grouping: bool = False) -> pa.Array:
    return pc.match_substring_regex(cells, _make_number_pattern(decimal, allows_grouping))


def _make_number_pattern(decimal: str, allows_grouping: bool = False) -> str:
    forms = f"{_PLAIN_NUMBER}|{_GROUPED_NUMBER}" if allows_grouping else _PLAIN_NUMBER
    return f"^[-+]?({forms.format(re.escape(decimal), _GROUPING_MARK[decimal])})$"


def _recommend_one_of(name: str, values: Iterable[str]) -> Message:
    first, *others = (Option(name, value) for value in values)
    return Message(t"Pass {first}", *(t" or {option}" for option in others))


def _parse_distinct(
    cells: pa.Array, normalize: Callable[[str], str], arrow_type: pa.DataType
) -> pa.Array:
    """Apply `normalize` once to each distinct cell, and cast the results to `arrow_type`."""
    encoded, normalized = cells.dictionary_encode(), []
    for value in encoded.dictionary.to_pylist():
        try:
            normalized.append(normalize(value))
        except InputValueError as error:
            is_invalid = pc.is_in(cells, value_set=make_string_array([value]))
            raise CellError(is_invalid, error.cause, error.remedy) from None
    return make_string_array(normalized).cast(arrow_type).take(encoded.indices)


def _has_zone(values: Sequence[str], date_format: str) -> bool:
    timestamps = filter(None, (_parse_timestamp(value, date_format) for value in values))
    return bool(next(timestamps, datetime.min).tzinfo)


def _parse_timestamp(value: str, date_format: str) -> datetime | None:
    """Return the timestamp, in UTC if `value` has a zone, or None if it has another format."""
    parsed = None
    if date_format == _ISO_DATE_FORMAT and value[4:5] == "-":
        with suppress(ValueError):
            parsed = datetime.fromisoformat(value)
    for time_format in _TIME_FORMATS if ":" in value and "%M" not in date_format else ("",):
        with suppress(ValueError):
            parsed = parsed or datetime.strptime(value, date_format + time_format)
    return parsed.astimezone(UTC) if parsed and parsed.tzinfo else parsed


def _infer_date_format(values: Sequence[str], requested_format: str | None) -> str | None:
    """Return the one format that parses most of `values`, or None."""
    distinct = list(dict.fromkeys(values))
    distinct = distinct[:: 1 + len(distinct) // 97]
    known_formats = _DATE_FORMATS if matches_majority(DATE_LIKE, distinct) else ()
    for formats in ([requested_format] if requested_format else (), known_formats):
        failures = {f: sum(_parse_timestamp(v, f) is None for v in distinct) for f in formats}
        min_failures = min(failures.values(), default=len(distinct))
        if distinct and 2 * min_failures <= len(distinct):
            best = [f for f in formats if failures[f] == min_failures]
            # 01/01/2024 parses identically both ways, but later rows may not.
            if best[1:] and "%m" in best[0]:
                raise InputValueError(
                    f"{distinct[0]!r} may be day or month first",
                    remedy=_recommend_one_of("date_format", best),
                )
            return best[0]
    return None


def _get_missing_labels(labels: Collection[str]) -> frozenset[str]:
    """Among region or country codes, NA is a label: North America or Namibia."""
    are_codes = labels and all(re.fullmatch("[A-Z]{2}|APAC|EMEA|LATAM", v) for v in labels)
    return MISSING_VALUES - {"NA"} if are_codes else MISSING_VALUES
