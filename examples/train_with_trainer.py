"""Fine-tunes distilgpt2 with PEFT and the Trainer, and keeps every checkpoint in the model's file.

python examples/train_with_trainer.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import weightbox as wb

TEXTS = [
    "The keeper climbs the tower at dusk and lights the lamp.",
    "At dawn the keeper puts out the lamp and cleans the glass.",
]

out = Path(sys.argv[1] if len(sys.argv) > 1 else "trainer-example")
out.mkdir(parents=True, exist_ok=True)
files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
source = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
if not (out / "model.hk").exists():
    wb.convert(source, out / "model.hk")
lineage = wb.Lineage(out / "model.hk")

tokens = AutoTokenizer.from_pretrained(source)(TEXTS).input_ids
config = LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
Trainer(
    get_peft_model(AutoModelForCausalLM.from_pretrained(source), config),
    TrainingArguments(
        out / "run",
        max_steps=6,
        save_steps=2,
        logging_steps=2,
        save_total_limit=1,  # the history keeps the weights; this folder is for the optimizer
        learning_rate=5e-3,
        per_device_train_batch_size=1,
    ),
    train_dataset=[{"input_ids": ids, "labels": ids} for ids in tokens],
    callbacks=[wb.LineageCallback(lineage)],
).train()

for record in lineage.log():
    print(f"{record.name}: loss {record.metrics['loss']:.3f}, {record.nbytes:,} bytes")
lineage.merge(out / "merged", lineage.best("loss"), overwrite=True)
lineage.export_adapter(out / "adapter", lineage.best("loss"), overwrite=True)
