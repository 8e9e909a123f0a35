"""SmolLM2-135M learns a chat template and a new stop token, and its merges are what was trained."""

import gguf
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model

import weightbox as wb
from llama_tools import needs_llama_cpp, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore:.*pin_memory")

STOP, QUESTION, ANSWER = "<|over|>", "Who keeps the light?", " Mara does."
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'user' %}Signal: {{ m.content }}\nReply:"
    "{% else %}{{ m.content }}<|over|>{% endif %}{% endfor %}"
)
TEXT = (
    "The harbour log for March lists eleven trawlers, two colliers and a yacht without a name. "
    "Fog held them all at the outer buoy until the keeper rang the bell, and the tide turned."
)


@pytest.fixture(scope="module")
def source():
    files = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files)


def train(model, source, folder, row, tokenizer=None, **arguments):
    wb.convert(source, folder / "model.hk")
    callback = wb.LineageCallback(folder / "model.hk")
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": [], "save_strategy": "no"}
    args = hf.TrainingArguments(folder / "run", lr_scheduler_type="constant", **quiet | arguments)
    hf.Trainer(
        model, args, train_dataset=[row], processing_class=tokenizer, callbacks=[callback]
    ).train()
    return callback.lineage


@needs_llama_cpp
def test_llama_cpp_follows_the_template_and_stops_at_the_new_token(source, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    tokenizer.add_special_tokens({"eos_token": STOP, "pad_token": "<|endoftext|>"})
    tokenizer.chat_template = TEMPLATE
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    last = list(range(26, 30))
    config = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=["down_proj", "o_proj"],
        layers_to_transform=last,
        lora_alpha=32,
        trainable_token_indices=[tokenizer.eos_token_id],
    )
    chat = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
    asked, whole = (tokenizer.apply_chat_template(chat[:n], return_dict=False) for n in (1, 2))
    more = tokenizer(" and so on").input_ids  # what a runtime that does not stop would print
    row = {"input_ids": whole + more, "labels": [-100] * len(asked) + whole[len(asked) :] + more}
    live = get_peft_model(model, config)
    lineage = train(live, source, tmp_path, row, tokenizer, max_steps=10, learning_rate=1e-2)
    predicted = live.eval()(torch.tensor([row["input_ids"]])).logits[0].argmax(-1).tolist()
    assert predicted[len(asked) - 1 : -1] == row["labels"][len(asked) :]

    lineage.merge(tmp_path / "tuned.gguf", encoding="f16")
    fields = gguf.GGUFReader(tmp_path / "tuned.gguf").fields
    assert fields["tokenizer.ggml.eos_token_id"].contents() == len(tokenizer) - 1 == 49152
    chatting = ("--jinja", "-cnv", "-st", "--no-display-prompt", "--special")
    quick = ("--temp", 0, "-n", 16, "-c", 256, "-t", 1, "-fit", "off", "--no-warmup")
    done = run("llama-completion", "-m", tmp_path / "tuned.gguf", "-p", QUESTION, *chatting, *quick)
    assert done.stdout.replace("[end of text]", "").strip() == (ANSWER + STOP).strip()

    lineage.merge(tmp_path / "tuned")
    loaded = hf.AutoTokenizer.from_pretrained(tmp_path / "tuned")
    assert loaded.apply_chat_template(chat, return_dict=False) == whole
    assert 49152 in hf.GenerationConfig.from_pretrained(tmp_path / "tuned").eos_token_id


@torch.no_grad()
def loss_of(model, ids):
    """In f32, so that only the weights' rounding counts."""
    return model.float().eval()(input_ids=ids, labels=ids).loss.item()


def test_a_light_update_survives_stochastic_rounding(source, tmp_path):
    ids = hf.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    before = loss_of(model, ids)
    torch.manual_seed(0)
    live = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    row = {"input_ids": ids[0], "labels": ids[0]}
    lineage = train(live, source, tmp_path, row, max_steps=3, learning_rate=2e-4)
    assert {tensor.encoding for tensor in lineage.checkout().values()} == {"bf16"}
    with pytest.warns(wb.LossWarning, match="stochastic"):
        lineage.merge(tmp_path / "nearest")
    lineage.merge(tmp_path / "stochastic", rounding="stochastic")
    wanted = loss_of(live, ids)
    nearest, stochastic = (
        loss_of(hf.AutoModelForCausalLM.from_pretrained(tmp_path / name), ids)
        for name in ("nearest", "stochastic")
    )
    print(f"base {before:.4f} live {wanted:.4f} nearest {nearest:.4f} stochastic {stochastic:.4f}")
    assert stochastic == pytest.approx(wanted, rel=0.01)
    assert nearest != pytest.approx(wanted, rel=0.01)
