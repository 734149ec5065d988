"""Finds a hidden insulator from how heat flows around it. Run `pip install . torch` first."""

import heat
import torch

torch.manual_seed(0)
truth = torch.full((24, 24), 0.8)
truth[8:16, 6:12] = 0.1
starts = torch.rand(3, 24, 24)
observed = [heat.simulate(start, truth, steps=3) for start in starts]

logits = torch.zeros_like(truth, requires_grad=True)
optimiser = torch.optim.Adam([logits], lr=0.1)
for epoch in range(151):
    optimiser.zero_grad()
    guess = logits.sigmoid()
    loss = sum(
        (heat.simulate(start, guess, 3) - end).square().mean() for start, end in zip(starts, observed, strict=True)
    )
    loss.backward()
    optimiser.step()
    if epoch % 50 == 0:
        print(f"epoch {epoch}: loss {loss.item():.2e}, mean error in conductivity {(guess - truth).abs().mean():.3f}")
