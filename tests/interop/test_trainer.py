"""The Trainer's callback, on distilgpt2 and on tiny models, and the examples that train."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from peft import LoraConfig, PeftModel, get_peft_model

import weightbox as wb
from llama_tools import byte_tokenizer
from tiny_models import TOKENS, build, logits, perturb, start

ROOT = Path(__file__).resolve().parents[2]
ROWS = [{"input_ids": row, "labels": row} for row in TOKENS]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore:.*pin_memory")


class Witness(hf.TrainerCallback):
    """Keeps the live model's logits at each checkpoint."""

    def __init__(self, tokens=TOKENS):
        self.tokens, self.seen = tokens, {}

    def on_save(self, args, state, control, model, **context):
        self.seen[f"step-{state.global_step}"] = logits(model, self.tokens)


def trainer(model, folder, callbacks, rows=ROWS, **arguments):
    defaults = {
        "max_steps": 4,
        "save_steps": 2,
        "logging_steps": 1,
        "learning_rate": 3e-3,
        "per_device_train_batch_size": 2,
        "use_cpu": True,
        "disable_tqdm": True,
        "report_to": [],
    }
    args = hf.TrainingArguments(folder / "run", **defaults | arguments)
    return hf.Trainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)


def lora(model, **fields):
    return get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"], **fields))


def error_of_merge(lineage, ref, folder, wanted, tokens=TOKENS, auto=hf.AutoModelForCausalLM):
    lineage.merge(folder / "merged", ref, overwrite=True)
    return (logits(auto.from_pretrained(folder / "merged"), tokens) - wanted).abs().max().item()


def test_distilgpt2(tmp_path):
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    source = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    wb.convert(source, tmp_path / "model.hk")
    text = "The lighthouse keeper wrote down every ship that passed, and the weather with it."
    tokens = hf.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    model = hf.AutoModelForCausalLM.from_pretrained(source)
    before = logits(model, tokens)
    config = LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn", "c_proj"], lora_alpha=16)
    callback, witness = wb.LineageCallback(tmp_path / "model.hk"), Witness(tokens)
    rows = [{"input_ids": tokens[0], "labels": tokens[0]}] * 2
    trainer(get_peft_model(model, config), tmp_path, [callback, witness], rows, max_steps=6).train()

    lineage = callback.lineage
    assert [(r.name, r.parent, r.metrics["step"]) for r in lineage.log()] == [
        (f"step-{step}", 0, step) for step in (2, 4, 6)
    ]
    for name, wanted in witness.seen.items():
        error = error_of_merge(lineage, name, tmp_path, wanted, tokens)
        distance = (before - wanted).abs().max().item()
        assert error < 1e-3 and distance > 0.1
    lineage.export_adapter(tmp_path / "adapter", "step-4")
    fresh = hf.AutoModelForCausalLM.from_pretrained(source)
    loaded = PeftModel.from_pretrained(fresh, tmp_path / "adapter")
    torch.testing.assert_close(logits(loaded, tokens), witness.seen["step-4"], rtol=0, atol=1e-5)


def test_metrics_are_the_latest(tmp_path):
    model, lineage = start(tmp_path, "llama")
    callback = wb.LineageCallback(lineage, name="sft/{step}")
    run = trainer(
        lora(model), tmp_path, [callback], eval_strategy="steps", eval_steps=3, max_steps=6
    )
    run.train()
    logged = {(e["step"], name): e[name] for e in run.state.log_history for name in e}
    first, second, third = lineage.log()
    assert callback.records == [first, second, third] and second.name == "sft/4"
    assert first.metrics["loss"] == logged[2, "loss"] and "eval_loss" not in first.metrics
    assert second.metrics["eval_loss"] == logged[3, "eval_loss"]
    assert (second.metrics["step"], second.metrics["eval_step"]) == (4, 3)
    assert "eval_runtime" not in second.metrics


@pytest.mark.parametrize("kind", ["tied", "gpt2", "mixtral", "bert"])
def test_a_full_fine_tune_goes_in_as_deltas(kind, tmp_path):
    model, lineage = start(tmp_path, kind)
    if kind == "tied":
        model.resize_token_embeddings(44, mean_resizing=False)
    witness = Witness()
    trainer(model, tmp_path, [wb.LineageCallback(lineage), witness]).train()
    assert [(record.kind, record.parent) for record in lineage.log()] == [("delta_patch", 0)] * 2
    assert list(lineage.checkout()) == list(lineage.checkout("base"))
    for name, wanted in witness.seen.items():
        assert error_of_merge(lineage, name, tmp_path, wanted, auto=type(model)) == 0


@pytest.mark.parametrize("adapt", [lora, lambda model: model], ids=["lora", "full"])
@pytest.mark.parametrize("given_to", ["trainer", "collator", "callback"])
def test_checkpoints_carry_the_tokenizer(adapt, given_to, tmp_path):
    model, tokenizer = build("llama"), byte_tokenizer()
    model.resize_token_embeddings(len(tokenizer) + 4, mean_resizing=False)
    model.save_pretrained(tmp_path / "base")
    tokenizer.chat_template = "old"
    tokenizer.save_pretrained(tmp_path / "base")
    wb.convert(tmp_path / "base", tmp_path / "model.hk")

    tokenizer.add_special_tokens({"eos_token": "<end>", "pad_token": "</s>"})
    tokenizer.chat_template = {"default": "new", "tool_use": "tools"}
    model.generation_config.update(do_sample=True, temperature=0.25)
    own = tokenizer if given_to == "callback" else None
    callback = wb.LineageCallback(tmp_path / "model.hk", tokenizer=own)
    run = trainer(adapt(model), tmp_path, [callback])
    if given_to == "trainer":
        run.processing_class = run.callback_handler.processing_class = tokenizer
    if given_to == "collator":
        run.data_collator = hf.DataCollatorForSeq2Seq(tokenizer)
    run.train()

    assert (tmp_path / "model.hk").read_bytes().count(b'"content": "<end>"') == 1
    callback.lineage.drop("step-2")
    callback.lineage.merge(tmp_path / "merged")
    merged = hf.AutoTokenizer.from_pretrained(tmp_path / "merged")
    assert (merged.chat_template, merged.eos_token) == (tokenizer.chat_template, "<end>")
    assert merged("a<end>").input_ids == tokenizer("a<end>").input_ids
    generation = hf.GenerationConfig.from_pretrained(tmp_path / "merged")
    assert generation.temperature == 0.25 and merged.eos_token_id in generation.eos_token_id


def test_a_full_fine_tune_under_a_new_head(tmp_path):
    _, lineage = start(tmp_path, "bert")
    auto = hf.AutoModelForSequenceClassification
    model = auto.from_pretrained(tmp_path / "base", num_labels=3)
    rows = [{"input_ids": row, "labels": 2 * index} for index, row in enumerate(TOKENS)]
    trainer(model, tmp_path, [wb.LineageCallback(lineage)], rows, save_strategy="no").train()
    assert [record.name for record in lineage.log()] == ["step-4"]
    assert error_of_merge(lineage, "head", tmp_path, logits(model), auto=auto) == 0
    assert not lineage.checkout().select("cls.*")


def test_frozen_weights_that_the_base_lacks_are_announced(tmp_path):
    _, lineage = start(tmp_path, "bert")
    model = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    live = get_peft_model(model, LoraConfig(task_type="SEQ_CLS"))
    rows = [{"input_ids": row, "labels": 1} for row in TOKENS]
    with pytest.warns(wb.LossWarning, match="pooler"):
        trainer(live, tmp_path, [wb.LineageCallback(lineage)], rows, max_steps=1).train()


@pytest.mark.parametrize("adapt", [lora, lambda model: model], ids=["lora", "full"])
def test_another_base_stops_training_before_it_starts(adapt, tmp_path):
    model, lineage = start(tmp_path, "llama")
    with torch.no_grad():
        model.model.layers[1].mlp.down_proj.weight[-1, -1] += 1e-6
    run = trainer(adapt(model), tmp_path, [wb.LineageCallback(lineage)])
    with pytest.raises(wb.LineageError, match=r"layers\.1\.mlp\.down_proj.*check=False"):
        run.train()
    assert run.state.global_step == 0 and lineage.log() == []
    trainer(run.model, tmp_path, [wb.LineageCallback(lineage, check=False)]).train()
    assert len(lineage.log()) == 2


@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [(None, torch.bfloat16), ("bf16", torch.float32), ("f16", torch.bfloat16), ("q4_0", None)],
)
def test_rounding_does_not_make_another_base(encoding, dtype, tmp_path):
    model, _ = start(tmp_path, "llama")
    wb.convert(tmp_path / "base", tmp_path / "rounded.hk", encoding)
    callback = wb.LineageCallback(tmp_path / "rounded.hk")
    trainer(lora(model.to(dtype)), tmp_path, [callback], max_steps=1).train()
    assert len(callback.records) == 1
    with pytest.raises(wb.LineageError, match="other values"):
        trainer(lora(perturb(build("llama")).to(dtype)), tmp_path, [callback]).train()


def test_the_parent_is_what_the_model_starts_from(tmp_path):
    model, lineage = start(tmp_path, "llama")
    trainer(lora(model), tmp_path, [wb.LineageCallback(lineage)]).train()
    lineage.merge(tmp_path / "stage", 1)

    class Rival(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **context):
            lineage.rollback("base")

    second = lora(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "stage"))
    with pytest.raises(wb.LineageError, match="does not start from"):
        trainer(second, tmp_path, [wb.LineageCallback(lineage, on=2)]).train()
    trainer(second, tmp_path, [Rival(), wb.LineageCallback(lineage)]).train()
    assert [record.parent for record in lineage.log()] == [0, 0, 1, 1]
    assert error_of_merge(lineage, 4, tmp_path, logits(second)) < 1e-5


def test_a_resumed_run_carries_on(tmp_path):
    model, lineage = start(tmp_path, "llama")
    trainer(model, tmp_path, [wb.LineageCallback(lineage)]).train()
    again = trainer(build("llama"), tmp_path, [wb.LineageCallback(lineage)], max_steps=6)
    again.train(resume_from_checkpoint=True)
    assert (lineage.head.name, lineage.head.parent) == ("step-6", 2)
    assert error_of_merge(lineage, "head", tmp_path, logits(again.model)) == 0


def test_runs_do_not_mix_even_if_they_start_together(tmp_path):
    model, lineage = start(tmp_path, "llama")
    outer, inner = wb.LineageCallback(lineage), wb.LineageCallback(lineage)

    class Rival(hf.TrainerCallback):
        def on_train_begin(self, args, state, control, **context):
            twin = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
            trainer(lora(twin), tmp_path, [inner], learning_rate=1e-5).train()

    trainer(lora(model), tmp_path, [outer, Rival()]).train()
    assert outer.run != inner.run and outer.run.startswith("run-")
    for callback in (outer, inner):
        assert lineage.find(f"{callback.run}/step-2") == callback.records[0]
        assert lineage.best("loss", run=callback.run) in callback.records


@pytest.mark.parametrize("given", [None, "warm"])
def test_a_resumed_run_keeps_its_label_though_its_records_were_dropped(given, tmp_path):
    model, lineage = start(tmp_path, "llama")
    first = wb.LineageCallback(lineage, run=given)
    trainer(lora(model), tmp_path, [first]).train()
    lineage.rollback(1)
    lineage.drop(2)
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    again = trainer(lora(model), tmp_path, [wb.LineageCallback(lineage, run=given)], max_steps=6)
    again.args.restore_callback_states_from_checkpoint = given is None
    if given:
        with pytest.raises(wb.LineageError, match=r"a run 'warm'.*resume_from_checkpoint"):
            again.train()
    again.train(resume_from_checkpoint=True)
    label = given or first.run
    assert [(r.run, r.name) for r in lineage.log()] == [(label, "step-2"), (label, "step-6")]


def test_only_rank_zero_appends(tmp_path):
    model, lineage = start(tmp_path, "llama")
    run = trainer(lora(model), tmp_path, [wb.LineageCallback(lineage)])
    run.is_world_process_zero = lambda: False
    run.train()
    assert run.state.global_step == 4 and lineage.log() == []


@pytest.mark.parametrize("script", ["train_loop.py", "train_with_trainer.py"])
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / script))
    lineage = wb.Lineage(tmp_path / "model.hk")
    losses = [record.metrics["loss"] for record in lineage.log()]
    assert len(losses) == 3 and losses[-1] < losses[0]
    assert wb.diff(tmp_path / "merged", lineage.checkout(lineage.best("loss"))).equal
