"""The measures of benchmarks/approximation.py."""

import pandas as pd
import pytest
import torch

from benchmarks.accuracy.approximation import exact_ranking, recovered_share, summarise


@pytest.mark.parametrize("sampling", ["shared", "published"])
def test_queries_that_stand_out_are_recovered_and_no_others(sampling):
    torch.manual_seed(0)
    q, k = torch.randn(2, 1, 2, 96, 8)
    q[:, :, 25:] *= 1e-4
    ranking = exact_ranking(q, k)
    assert (ranking[:, :, :25] < 25).all()
    assert (recovered_share(q, k, ranking, 5, sampling) == 1).all()
    assert (recovered_share(q, k, 95 - ranking, 5, sampling) == 0).all()


def test_errors_are_changes_from_the_same_seed_s_full_attention():
    rows = [(0, "full", 0.4), (1, "full", 0.6), (0, "trained", 0.5), (1, "trained", 0.7)]
    results = pd.DataFrame(rows, columns=["seed", "quantity", "value"])
    summary = summarise(results.assign(length=96, sampling="shared", factor=5))
    assert summary["mean"].tolist() == pytest.approx([0.5, 0.1])
    assert summary["std"].iloc[1] == pytest.approx(0)
