"""A training loop of your own. On a GPU the step replays as one CUDA graph."""

import torch

from informer_fast import Informer, capture

HISTORY, LABELS, HORIZON = 96, 48, 24
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
hours = torch.arange(2000.0, device=device)
series = torch.sin(hours * 2 * torch.pi / 24) + 0.1 * torch.randn_like(hours)
marks = torch.stack([hours % 24 / 23, hours // 24 % 7 / 6, 0 * hours, 0 * hours], dim=1) - 0.5
sizes = {"d_model": 32, "n_heads": 4, "e_layers": 2, "d_layers": 1, "d_ff": 64}
model = Informer(1, 1, 1, HISTORY, LABELS, HORIZON, embed="timeF", **sizes).to(device)
optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True, capturable=True)


@capture
def step(starts):
    rows = starts[:, None] + torch.arange(HISTORY + HORIZON, device=device)
    history, truth = series[rows, None].split([HISTORY, HORIZON], dim=1)
    start = torch.cat([history[:, -LABELS:], torch.zeros_like(truth)], dim=1)
    optimizer.zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        forecast = model(
            history, marks[rows[:, :HISTORY]], start, marks[rows[:, -start.shape[1] :]]
        )
    loss = (forecast - truth).square().mean()
    loss.backward()
    optimizer.step()
    return loss


batches = torch.randint(len(series) - HISTORY - HORIZON, (100, 32), device=device)
losses = [step(batch) for batch in batches]
print(f"MSE {losses[0]:.3f} -> {losses[-1]:.3f}, with {step.replays} graph replays")
