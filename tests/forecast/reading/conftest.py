import pytest

from informer_fast.forecast.reading import ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file, with the given flags."""

    def read(content, hints=None, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options), hints)

    return read
