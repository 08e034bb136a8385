"""The words and shapes by which cells and column names are recognised."""

import re
from collections import Counter
from enum import Enum
from functools import lru_cache
from unicodedata import combining, normalize


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def plain_words(text: str) -> str:
    """Lower-case words without accents, punctuation or a bracketed unit."""
    plain = "".join(char for char in normalize("NFKD", text) if not combining(char))
    plain = re.sub(r"(?<=.)[(\[].*[)\]]", " ", normalize("NFC", plain))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain))).casefold()


MISSING = words(
    "na n/a n.a. n.a nan -nan null none nil nat <na> missing undefined nd n.d. n/d n/e k.a. \\n "
    "- -- --- . .. ... : ? * \u2013 \u2014 #n/a #na #nv #n/d #div/0! #value! #wert! #ref! #num! "
    "#name? #null! 1.#qnan -1.#qnan 1.#ind -1.#ind"
) | {"", "#n/a n/a", "no data"}
TOTALS = words("total totals subtotal sum average mean summe gesamt totale totaal итого 合计 合計")

DATE_NAMES = words("date datetime timestamp datum fecha zeitstempel horodatage дата 日期 日付 날짜")
CLOCK_NAMES = words("time zeit uhrzeit heure hora ora tijd tid czas время 时间 時刻 時間 시간")
_LOOSE_TIME_NAMES = words(
    "ds dt ts t epoch unix unixtime utc period day month week year yyyymm yyyymmdd data dato"
)
COUNTER_NAMES = words("t time step timestep tick elapsed seconds idx index")

# Year to second, in the order that positional columns are taken.
PARTS = {
    "year": words("year yr yyyy yy jahr annee ano anno jaar год 年"),
    "month": words("month mon mo mm monat mois mes mese maand месяц 月"),
    "day": words("day dy dd date tag jour dia giorno dag день 日") | {"day of month"},
    "hour": words("hour hr hh he hhmm stunde uur час 时 時") | {"hour ending", "hour of day"},
    "minute": words("minute mi mn min minuto 分"),
    "second": words("second sec ss sekunde 秒"),
    "day_of_year": words("doy dayofyear yday jday") | {"day of year", "julian day"},
    "week": words("week wk kw woche semaine semana") | {"week of year", "iso week"},
    "quarter": words("quarter qtr quartal trimestre"),
}

_ID_WORDS = words(
    "id series item store shop sku product station site location sensor device meter symbol ticker "
    "city country region zone dept department customer client user unit building host machine "
    "turbine plant asset variable metric channel node"
)

_MONTH_NAMES = (
    "january januar janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz maerz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # June or July
}


def _has_word(name: str, known: frozenset[str]) -> bool:
    folded = plain_words(name)
    return not known.isdisjoint([folded.replace(" ", ""), *folded.split()])


def is_only_time_name(name: str) -> bool:
    """Whether the name can hardly be that of anything but the times, as "Date/Time (UTC)"."""
    found = set(plain_words(name).split()) - {"utc", "gmt", "local"}
    return bool(found) and found - {"stamp"} <= DATE_NAMES | CLOCK_NAMES and found != {"stamp"}


def is_time_name(name: str) -> bool:
    return _has_word(name, DATE_NAMES | CLOCK_NAMES) or plain_words(name) in _LOOSE_TIME_NAMES


def is_clock_label(name: str) -> bool:
    """As "tz" or "AM/PM": a label that tells repeated times apart, though they are one series."""
    return _has_word(name, words("tz timezone dst offset ampm meridiem"))


def is_id_name(name: str) -> bool:
    """As "Store", "unique_id" or "station name", but not "unit sales"."""
    found = [
        word
        for word in plain_words(name).split()
        if word not in words("name code no nr nbr num number")
    ]
    return bool(found) and found[-1] in _ID_WORDS


class Kind(Enum):
    """In the order that settles a tie."""

    BLANK = "blank"
    DATE = "date"
    NUMBER = "number"
    WORD = "word"


_NUMERIC_DATE = re.compile(
    r"""([^\W\d]+\.?,?\ )?  # a weekday
    ( \d{4}\ ?[-/.年년]\ ?\d\d?\ ?[-/.月월]\ ?\d\d?[日일.]? | \d\d?[-/.]\ ?\d\d?[-/.]\ ?(\d\d){1,2}
    | \d{4}([-/年M]\d\d?月?|[-\ ]?[QW]\d\d?(-\d)?|\ \d\d\ \d\d) | (\d\d?[-/]|Q\d[-\ /]?)\d{4}
    | \d{8}(?=[T\ _:-]\d) | \d\d?:\d\d
    )(,?[T\ _:-][^;|\t]*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£¥₹]?\ ?[-+]?[.,]?\d([\d.,'\u2019]|[\ \u00a0\u202f]\d{3})*([eE][-+]?\d+)?"
    r"(\s?[^\d\s,;|]{1,4})?"
)
_DATE_WORDS = words("st nd rd th de am pm t z utc gmt")


@lru_cache(1 << 12)
def kind_of(cell: str) -> Kind:
    """What a cell looks like, which is enough to find the table and its time column."""
    if cell.casefold() in MISSING:
        return Kind.BLANK
    if _NUMERIC_DATE.fullmatch(cell):
        return Kind.DATE
    if re.fullmatch(r"-?\d+[.,]?\d*", cell):
        return Kind.NUMBER
    if len(cell) < 60 and re.search(r"\d\d", cell) and not re.search(r"[;|\t]", cell):
        found = [
            word for word in re.findall(r"[^\W\d]+", plain_words(cell)) if word not in _DATE_WORDS
        ]
        # Beside the month there may be a weekday and a zone, if there is a day as well.
        most = 3 if len(re.findall(r"\d+", cell)) > 1 else 1
        if len(found) <= most and any(word in MONTHS for word in found):
            return Kind.DATE
    return Kind.NUMBER if _NUMBER.fullmatch(cell) else Kind.WORD


def usual_kind(cells: list[str]) -> Kind:
    counts = Counter(map(kind_of, cells))
    del counts[Kind.BLANK]
    return max(Kind, key=lambda kind: counts[kind])
