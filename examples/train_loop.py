"""Trains a LoRA by hand in a plain torch loop, and keeps its checkpoints in the model's file.

python examples/train_loop.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import torch

import weightbox as wb

RANK, ALPHA = 4, 8

out = Path(sys.argv[1] if len(sys.argv) > 1 else "loop-example")
out.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8))
model.requires_grad_(False)
if not (out / "model.hk").exists():
    wb.save(out / "model.hk", model.state_dict())
lineage = wb.Lineage(out / "model.hk")

pairs = {
    name: (torch.randn(RANK, weight.shape[1]) / 4, torch.zeros(len(weight), RANK))
    for name, weight in model.named_parameters()
    if weight.ndim == 2
}
optimizer = torch.optim.Adam([f.requires_grad_() for pair in pairs.values() for f in pair], 0.01)
inputs = torch.randn(256, 16)
targets = torch.sin(inputs[:, :8])


def adapted_loss() -> torch.Tensor:
    weights = {n: model.get_parameter(n) + ALPHA / RANK * b @ a for n, (a, b) in pairs.items()}
    return torch.nn.functional.mse_loss(torch.func.functional_call(model, weights, inputs), targets)


for step in range(1, 151):
    optimizer.zero_grad()
    adapted_loss().backward()
    optimizer.step()
    if step % 50 == 0:
        metrics = {"step": step, "loss": adapted_loss()}
        record = lineage.append_lora(pairs, alpha=ALPHA, name=f"step-{step}", metrics=metrics)
        print(f"{record.name}: loss {record.metrics['loss']:.4f}")

best = lineage.best("loss")
model.load_state_dict({name: tensor.torch() for name, tensor in lineage.checkout(best).items()})
print(f"{best.name}, checked out: loss {torch.nn.functional.mse_loss(model(inputs), targets):.4f}")
lineage.merge(out / "merged", best, overwrite=True)
