import pytest


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the page is most of a tiny run's time."""
    monkeypatch.setattr("informer_fast.forecast.results.evaluation.render_report", lambda _: "")
