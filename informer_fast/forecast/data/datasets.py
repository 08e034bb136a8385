"""What the published experiment assumes for each name that `--data` may take."""

from typing import NamedTuple

_ETT_HOURLY_ENDS = (8640, 11520, 14400)  # 12, 4 and 4 months of 30 days
_ETT_QUARTER_HOURLY_ENDS = (34560, 46080, 57600)


class Dataset(NamedTuple):
    file: str | None = None
    target: str = "OT"
    ends: tuple[int, int, int] | None = None  # of the training, validation and test rows


PUBLISHED = {
    "ETTh1": Dataset("ETTh1.csv", ends=_ETT_HOURLY_ENDS),
    "ETTh2": Dataset("ETTh2.csv", ends=_ETT_HOURLY_ENDS),
    "ETTm1": Dataset("ETTm1.csv", ends=_ETT_QUARTER_HOURLY_ENDS),
    "ETTm2": Dataset("ETTm2.csv", ends=_ETT_QUARTER_HOURLY_ENDS),
    "WTH": Dataset("WTH.csv", "WetBulbCelsius"),
    "ECL": Dataset("ECL.csv", "MT_320"),
    "Solar": Dataset("solar_AL.csv", "POWER_136"),
}
DATASETS = {"custom": Dataset(), **PUBLISHED}
