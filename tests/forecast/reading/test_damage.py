"""Whatever happens to a file, the result is a sound table or a message."""

import re

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from informer_fast.forecast.errors import UserError

FILES = [
    "date,a,b\n" + "".join(f"2024-01-{day:02} 06:00,{day}.5,{day % 3}\n" for day in range(1, 9)),
    "Title\nid;Datum;Zeit;a\n"
    + "".join(f"{k};{d}.01.2024;{h}:00;{h},5\n" for k in "xy" for d in (13, 14) for h in (0, 12)),
    "year,month,a\n" + "".join(f"2024,{month},{month}0%\n" for month in range(1, 9)),
    "time\ta\n" + "".join(f"2024-03-31T0{hour}:00+0{1 + hour // 3}:00\t1\n" for hour in range(6)),
    "t a\n" + "".join(f"{17e8 + 60 * step:.0f} {step}\n" for step in range(6)),
    "name,2001,2002,2003\nChad,1,2,4\nPeru,5,6,9\n",
]
SCRAPS = ["", " ", "\n", ",", ";", '"', "-", ".", ":", "0", "99", "9999", "1e999", "x", "NA", "²"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    content=st.sampled_from(FILES),
    edits=st.lists(st.tuples(st.integers(0, 999), st.sampled_from(SCRAPS)), min_size=1, max_size=4),
)
def test_a_damaged_file_never_crashes_the_reader(read, content, edits):
    tokens = re.findall(r"\w+|\W", content)
    for position, scrap in edits:
        tokens[position % len(tokens)] = scrap
    try:
        table = read("".join(tokens))
    except UserError:
        return
    table.summary()
    for series in table.series:
        assert series.values.shape == (len(series.times), len(table.columns))
        assert not np.isinf(series.values).any()
        times = series.times.append(table.future_times(series, 2))
        assert times.is_monotonic_increasing
        assert times.is_unique
