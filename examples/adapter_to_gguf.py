"""From a Hugging Face model and a PEFT adapter to files that llama.cpp runs, without torch.

Usage: python examples/adapter_to_gguf.py MODEL_FOLDER ADAPTER_FOLDER OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import weightbox as wb

if len(sys.argv) != 4:
    sys.exit(__doc__)
model, adapter, out = map(Path, sys.argv[1:])
out.mkdir(parents=True, exist_ok=True)

report = wb.convert(model, out / "base.gguf", encoding="q4_k_m")
print(f"base.gguf: {report.nbytes / 1e6:.0f} MB, {len(report.fallbacks)} fallbacks")

# An HK file holds the same tensors, and a history of adapters on top of them.
wb.convert(out / "base.gguf", out / "model.hk")
lineage = wb.Lineage(out / "model.hk")
lineage.append_lora(adapter, name=adapter.name)

lineage.merge(out / "merged.gguf")
lineage.export_adapter(out / "adapter.gguf")
print(f"llama-cli -m {out / 'merged.gguf'}")
print(f"llama-cli -m {out / 'base.gguf'} --lora {out / 'adapter.gguf'}")
