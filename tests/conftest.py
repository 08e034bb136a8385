import os

import hypothesis
import torch

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it comes before any test module is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
