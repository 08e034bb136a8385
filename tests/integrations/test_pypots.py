"""Against PyPOTS itself."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from informer_fast import swap
from informer_fast.integrations import maps
from tests.integrations.parity import assert_alike, needs, randn, seeded, swapped

pytestmark = needs("pypots")

VALUES, OBSERVED = randn(8, 60, 3), randn(8, 60, 3, seed=1) < 1


def imputer():
    from pypots.imputation import Informer

    torch.manual_seed(0)
    sizes = {"n_steps": 60, "n_features": 3, "d_model": 16, "n_heads": 2, "d_ffn": 16}
    return Informer(**sizes, n_layers=2, factor=2, dropout=0.1, epochs=1, device="cpu")


@pytest.mark.parametrize("training", [False, True])
def test_a_seed_gives_the_hosts_numbers_without_building_a_map(training, kernel_calls, monkeypatch):
    model = imputer().model.train(training)
    twin, batch = swapped(model), {"X": VALUES, "missing_mask": OBSERVED.float()}
    monkeypatch.setattr(maps, "attention_map", lambda *_, **__: pytest.fail("built a map"))
    assert_alike(model, twin, lambda x: x(batch)["reconstruction"])
    assert len(kernel_calls) == 2


def test_the_maps_and_their_gradients_are_the_hosts():
    encoder = imputer().model.encoder.eval()
    assert_alike(encoder, swapped(encoder), lambda x: torch.stack(x(randn(2, 60, 16))[1]))


def test_the_masked_layer_is_called_by_keyword():
    from pypots.nn.modules.informer import ProbAttention

    layer, call = ProbAttention(True, 2), {x: randn(2, 40, 3, 8, seed=ord(x)) for x in "qkv"}
    assert_close(seeded(swapped(layer), **call), seeded(layer, **call))


def test_fit_predict_save_and_load_give_the_hosts_imputation(kernel_calls):
    data = {"X": VALUES.where(OBSERVED, torch.nan).numpy()}
    host, ours = imputer(), imputer()
    assert all("PyPOTS" in kind for kind in swap(ours).replaced.values())
    for each in (host, ours):
        np.random.seed(0)
        seeded(each.fit, data)
    ours.save("saved/model.pypots")
    ours.load("saved/model.pypots")
    got, expected = (seeded(x.predict, data)["imputation"] for x in (ours, host))
    np.testing.assert_allclose(got, expected, atol=1e-4)
    assert len(kernel_calls) == 2 * 2
