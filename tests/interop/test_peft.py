"""Every LoRA variant on tiny models: our merge and export beside PEFT's live, unmerged model."""

import json
import re
import warnings

import peft
import pytest
import torch
import transformers as hf
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from torch.distributed.fsdp import fully_shard

import weightbox as wb
from tiny_models import TOKENS, Convolutions, build, logits, perturb, start

TOLERANCE = 1e-5
QV = ["q_proj", "v_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]

# name: the model, the LoraConfig's fields, and how many tokens are added
VARIANTS = {
    "linear": ("llama", {"target_modules": "all-linear"}),
    "rslora": ("llama", {"target_modules": QV, "use_rslora": True}),
    "dora": ("llama", {"target_modules": "all-linear", "use_dora": True}),
    "patterns": (
        "llama",
        {
            "target_modules": QV,
            "rank_pattern": {"v_proj": 2, r"layers\.1\..*q_proj": 6},
            "alpha_pattern": {"^model.layers.0.self_attn.v_proj": 2.5, "proj": 99},
        },
    ),
    "mica": ("llama", {"target_modules": QV, "init_lora_weights": "mica"}),
    "conv1d": ("gpt2", {"target_modules": ["c_attn", "c_proj", "c_fc"]}),
    "conv1d, dora": ("gpt2", {"target_modules": ["c_proj", "c_fc"], "use_dora": True}),
    "conv1d and a tied head": ("gpt2", {"target_modules": ["c_proj", "lm_head"]}),
    "linear under gpt2's names": ("gpt_bigcode", {"target_modules": ["c_proj", "c_attn"]}),
    "embedding": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "embedding, dora": ("llama", {"target_modules": ["embed_tokens"], "use_dora": True}),
    "all biases": ("gpt2", {"target_modules": ["c_attn"], "bias": "all"}),
    "adapted biases": ("qwen2", {"target_modules": QV, "bias": "lora_only"}),
    "lora_bias": ("qwen2", {"target_modules": QV, "lora_bias": True, "bias": "lora_only"}),
    "modules_to_save": ("llama", {"target_modules": QV, "modules_to_save": ["lm_head", "norm"]}),
    "tokens": ("llama", {"target_modules": QV, "trainable_token_indices": [9, 2, 5]}),
    "tokens by module": (
        "llama",
        {"target_modules": QV, "trainable_token_indices": {"embed_tokens": [3], "lm_head": [7, 1]}},
    ),
    "grown": ("llama", {"target_modules": QV}, 3),
    "grown, lora": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}, 3),
    "grown, saved": (
        "llama",
        {"target_modules": QV, "modules_to_save": ["embed_tokens", "lm_head"]},
        3,
    ),
    "tied, embedding": ("tied", {"target_modules": ["embed_tokens"]}),
    "tied, head": ("tied", {"target_modules": ["lm_head"]}),
    "tied, both": ("tied", {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied, saved embedding": ("tied", {"target_modules": QV, "modules_to_save": ["embed_tokens"]}),
    "tied, saved head": ("tied", {"target_modules": QV, "modules_to_save": ["lm_head"]}),
    "tied, grown, lora": ("tied", {"target_modules": ["embed_tokens"]}, 3),
    "tied, grown, saved head": ("tied", {"target_modules": QV, "modules_to_save": ["lm_head"]}, 3),
    "stays tied, grown": ("tied", {"target_modules": QV}, 3),
    "stays tied, tokens": ("tied", {"target_modules": QV, "trainable_token_indices": [41, 4]}, 3),
    "stays tied, lora": (
        "tied",
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "stays tied, saved": (
        "tied",
        {"target_modules": QV, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "masked lm": ("bert", {"target_modules": ["query", "word_embeddings"], "bias": "all"}),
    "tied, a head beside its bias": ("albert", {"target_modules": ["word_embeddings"]}),
    "tied, a head called decoder": ("modernbert", {"target_modules": ["tok_embeddings"]}),
    "tied, a head that leaves no trace": ("biogpt", {"target_modules": ["output_projection"]}),
    "a head that is renamed on loading": ("gpt_neox", {"target_modules": ["lm_head"]}),
    "grown, shared": ("t5", {"target_modules": ["q", "v"]}, 3),
    "grown, shared, with a bias": ("bart", {"target_modules": QV}, 3),
    "experts stored apart": ("mixtral", {"target_modules": QV, "target_parameters": EXPERTS}),
    "experts and router": ("mixtral", {"target_modules": ["w1", "w2", "w3", "gate"]}),
    "square experts": ("qwen3_moe", {"target_modules": [], "target_parameters": EXPERTS[1:]}),
    "experts stored stacked": ("gpt_oss", {"target_modules": QV, "target_parameters": EXPERTS}),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapted(model, name="default", **fields):
    config = LoraConfig(**{"r": 4, "lora_alpha": 6, **fields})
    return perturb(get_peft_model(model, config, adapter_name=name))


def merged(lineage, folder, kind, ref="head"):
    lineage.merge(folder, ref, overwrite=True)
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=TOLERANCE)


def assert_same_files(ours, theirs):
    ours, theirs = (load_file(folder / "adapter_model.safetensors") for folder in (ours, theirs))
    # PEFT repeats a saved module under its wrapper's names, and ignores those on loading.
    assert ours.keys() == {k for k in theirs if not re.search("original_module|modules_to_save", k)}
    for key in ours:
        assert ours[key].dtype == theirs[key].dtype and torch.equal(ours[key], theirs[key]), key


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, tmp_path):
    kind, fields, added = (*VARIANTS[variant], 0)[:3]
    model, lineage = start(tmp_path, kind)
    network, size = type(model), model.config.vocab_size + added
    if added:
        model.resize_token_embeddings(size, mean_resizing=False)
    before = logits(model)
    live = adapted(model, **fields)
    wanted = logits(live)
    assert (wanted - before).abs().max() > 1000 * TOLERANCE
    live.save_pretrained(tmp_path / "adapter", save_embedding_layers=bool(added) or "auto")

    for source, config in (
        (live, None),
        (live.state_dict(), live.peft_config["default"]),
        (tmp_path / "adapter", None),
    ):
        record = lineage.append_lora(source, config=config)
        result = merged(lineage, tmp_path / "merged", network)
        assert_close(logits(result), wanted)
        assert result.config.vocab_size == size
        if "tied" in variant:
            assert result.config.tie_word_embeddings == variant.startswith("stays")

        lineage.export_adapter(tmp_path / "exported", record, overwrite=True)
        fresh = network.from_pretrained(tmp_path / "base")
        if added:
            fresh.resize_token_embeddings(size, mean_resizing=False)
        assert_close(logits(PeftModel.from_pretrained(fresh, tmp_path / "exported")), wanted)
    assert_same_files(tmp_path / "exported", tmp_path / "adapter")
    assert lineage.verify()


@pytest.mark.parametrize("fields", [{}, {"use_dora": True}, {"lora_bias": True}], ids=str)
def test_convolutions(fields, tmp_path):
    torch.manual_seed(0)
    model, image = Convolutions(), torch.randn(2, 3, 6, 6)
    wb.save(tmp_path / "model.hk", model.state_dict())
    lineage = wb.Lineage(tmp_path / "model.hk")
    live = adapted(model, target_modules=["line", "plane", "point", "volume"], **fields)
    live.save_pretrained(tmp_path / "adapter")
    for source in (live, tmp_path / "adapter"):
        lineage.append_lora(source)
        result = Convolutions()
        result.load_state_dict({name: t.torch() for name, t in lineage.checkout().items()})
        assert_close(result(image), live(image))
    lineage.export_adapter(tmp_path / "exported")
    assert_same_files(tmp_path / "exported", tmp_path / "adapter")


@pytest.mark.parametrize("kind", ["gpt2", "tied", "roberta"])
def test_a_head_that_the_base_lacks(kind, tmp_path):
    _, lineage = start(tmp_path, kind)
    auto = hf.AutoModelForSequenceClassification
    model = auto.from_pretrained(tmp_path / "base", id2label=dict(enumerate("abc")))
    targets = r".*(c_attn|query|embed_tokens)"
    live = adapted(model, task_type="SEQ_CLS", target_modules=targets, bias="all")
    live.save_pretrained(tmp_path / "adapter")
    for source, label in ((live, "c"), (tmp_path / "adapter", "LABEL_2")):
        lineage.append_lora(source)
        result = merged(lineage, tmp_path / "merged", auto)
        assert_close(logits(result), logits(live))
        assert result.config.id2label[2] == label
        assert "lm_head.weight" not in lineage.checkout()


def test_wrapped_live_models_and_named_adapters(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, lineage = start(tmp_path, "llama")
    live = adapted(model, "first", target_modules=QV, modules_to_save=["lm_head"])
    live.add_adapter("second", LoraConfig(r=2, target_modules=["o_proj"], use_dora=True))
    live.set_adapter("second")
    wanted = logits(perturb(live))
    live.save_pretrained(tmp_path / "saved", selected_adapters=["second"])
    layers = live.base_model.model.model.layers
    layers[0] = torch.compile(layers[0])

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(live)
        for source in (torch.compile(live), parallel, torch.compile(parallel), tmp_path / "saved"):
            lineage.append_lora(source)
            assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), wanted)
        sharded = fully_shard(adapted(build("llama"), target_modules=QV))
        with pytest.raises(wb.UnsupportedError, match="sharded"):
            lineage.append_lora(sharded)
    finally:
        torch.distributed.destroy_process_group()

    with pytest.raises(ValueError, match="several adapters"):
        lineage.append_lora(live.state_dict(), config=live.peft_config["second"])
    live.base_model.set_adapter(["first", "second"])
    with pytest.raises(ValueError, match="2 active adapters"):
        lineage.append_lora(live)


def test_what_only_a_live_model_knows(tmp_path):
    model, lineage = start(tmp_path, "llama")
    live = adapted(model, target_modules=QV, alpha_pattern={"v_proj": 1, "self_attn.v_proj": 30})
    model.model.layers[1].self_attn.q_proj.set_scale("default", 3)
    model.model.norm.weight.requires_grad_()
    wanted = logits(perturb(live))
    lineage.append_lora(live)
    assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), wanted)
    lineage.export_adapter(tmp_path / "exported")
    fresh = type(model).from_pretrained(tmp_path / "base")
    assert_close(logits(PeftModel.from_pretrained(fresh, tmp_path / "exported")), wanted)


def test_an_adapter_that_transformers_added(tmp_path):
    model, lineage = start(tmp_path, "gpt2")
    model.add_adapter(LoraConfig(target_modules=["c_proj"]), "own")
    lineage.append_lora(perturb(model))
    assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), logits(model))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (LoraConfig(target_modules=QV, init_lora_weights="pissa"), "PiSSA"),
        (LoraConfig(target_modules=QV, init_lora_weights="olora"), "OLoRA"),
        (LoraConfig(target_modules=QV, kasa_config={"beta": 0.1}), "KaSA"),
        (LoraConfig(target_modules=QV, velora_config={"num_groups": 4}), "VeLoRA"),
        (peft.AdaLoraConfig(target_modules=QV, total_step=9), "ADALORA"),
        (peft.IA3Config(target_modules=QV, feedforward_modules=[]), "IA3"),
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "PROMPT_TUNING"),
    ],
)
def test_other_methods_are_refused(config, named, tmp_path):
    model, lineage = start(tmp_path, "llama")
    live = get_peft_model(model, config)
    live.save_pretrained(tmp_path / "adapter")
    for source in (live, tmp_path / "adapter"):
        with pytest.raises(wb.UnsupportedError, match=named):
            lineage.append_lora(source)
    assert lineage.log() == []


def test_the_way_out_for_pissa_works(tmp_path):
    model, lineage = start(tmp_path, "llama")
    live = get_peft_model(model, LoraConfig(r=2, target_modules=QV, init_lora_weights="pissa"))
    live.peft_config["default"].init_lora_weights = True
    live.save_pretrained(tmp_path / "initial")
    live.peft_config["default"].init_lora_weights = "pissa"
    wanted = logits(perturb(live))
    live.save_pretrained(
        tmp_path / "plain", path_initial_model_for_weight_conversion=tmp_path / "initial"
    )
    lineage.append_lora(tmp_path / "plain")
    assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), wanted)


def test_a_pickled_adapter(tmp_path):
    model, lineage = start(tmp_path, "llama")
    live = adapted(model, target_modules=QV)
    live.save_pretrained(tmp_path / "old", safe_serialization=False)
    lineage.append_lora(tmp_path / "old")
    assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), logits(live))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_plain_pairs_export_to_peft(kind, tmp_path):
    model, lineage = start(tmp_path, kind)
    generator = torch.Generator().manual_seed(1)
    operations = []
    for index, (name, tensor) in enumerate(lineage.checkout().items()):
        if tensor.ndim == 2 and "wte" not in name:
            rank, transposed = 1 + index % 3, index % 2 == 0
            outputs, inputs = tensor.shape[:: -1 if transposed else 1]
            a, b = (
                torch.randn(*s, generator=generator) / 9 for s in ((rank, inputs), (outputs, rank))
            )
            operations.append(wb.operations.LowRank(name, a, b, 1 / (1 + index % 4), transposed))
    lineage.append(operations)
    lineage.export_adapter(tmp_path / "exported")
    wanted = logits(merged(lineage, tmp_path / "merged", type(model)))
    assert_close(logits(PeftModel.from_pretrained(model, tmp_path / "exported")), wanted)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("tied", {"target_modules": ["q_proj", "k_proj", "embed_tokens"], "use_dora": True}),
        ("qwen2", {"target_modules": ["k_proj"], "lora_bias": True, "bias": "all"}),
        ("gpt2", {"target_modules": ["c_proj"], "use_dora": True, "modules_to_save": ["c_attn"]}),
    ],
)
def test_a_base_that_went_through_gguf(kind, fields, tmp_path):
    model, _ = start(tmp_path, kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tokenizer", wb.LossWarning)
        wb.convert(tmp_path / "base", tmp_path / "model.gguf")
        wb.convert(tmp_path / "model.gguf", tmp_path / "named.hk")
        lineage, live = wb.Lineage(tmp_path / "named.hk"), adapted(model, **fields)
        live.save_pretrained(tmp_path / "adapter")
        lineage.append_lora(tmp_path / "adapter")
        assert "token_embd.weight" in lineage.checkout()
        assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), logits(live))
    lineage.export_adapter(tmp_path / "exported")
    assert_same_files(tmp_path / "exported", tmp_path / "adapter")


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
@pytest.mark.parametrize(
    ("kind", "targets"),
    [("llama", "all-linear"), ("gpt2", "all-linear"), ("gpt2", ["attn.c_proj"])],
    ids=["linear", "conv1d", "square conv1d"],
)
def test_qlora_goes_onto_the_float_base(kind, targets, bits, tmp_path):
    model, lineage = start(tmp_path, kind)
    packed = type(model).from_pretrained(
        tmp_path / "base",
        quantization_config=hf.BitsAndBytesConfig(**{bits: True}),
        device_map="cpu",
    )
    live = adapted(packed, target_modules=targets)
    live.save_pretrained(tmp_path / "adapter")
    wanted = logits(PeftModel.from_pretrained(model, tmp_path / "adapter"))
    for number, adapter in enumerate((live, tmp_path / "adapter")):
        lineage.append_lora(adapter)
        assert_close(logits(merged(lineage, tmp_path / f"merged-{number}", type(model))), wanted)


def vision_transformer():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}
    return hf.ViTForImageClassification(hf.ViTConfig(**sizes, num_hidden_layers=2))


def dinov2():
    return hf.Dinov2Model(hf.Dinov2Config(hidden_size=32, num_attention_heads=4, mlp_ratio=1))


def qwen2_vl():
    text = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 40}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 4}
    config = hf.Qwen2VLConfig(text_config=text | heads, vision_config=vision)
    return hf.Qwen2VLForConditionalGeneration(config)


@pytest.mark.parametrize("make", [vision_transformer, dinov2, qwen2_vl])
def test_tensors_that_transformers_renames_on_loading(make, tmp_path):
    model = perturb(make())
    model.save_pretrained(tmp_path / "base")
    wb.convert(tmp_path / "base", tmp_path / "model.hk")
    lineage = wb.Lineage(tmp_path / "model.hk")
    assert set(model.state_dict()) != set(lineage.checkout())
    live = adapted(model, target_modules="all-linear", bias="all")
    lineage.append_lora(live)
    result = merged(lineage, tmp_path / "merged", type(model))
    assert_close(result.state_dict(), live.merge_and_unload().state_dict())


def test_a_saved_head_outranks_the_frozen_name_of_its_bias(tmp_path):
    model, lineage = start(tmp_path, "bert")
    model.resize_token_embeddings(43, mean_resizing=False)
    live = adapted(model, target_modules=["query"], modules_to_save=["predictions.decoder"])
    lineage.append_lora(live)
    assert_close(logits(merged(lineage, tmp_path / "merged", type(model))), logits(live))


def test_a_head_of_an_unknown_name_is_not_untied(tmp_path):
    model, lineage = start(tmp_path, "tied")
    model.unembed = model._modules.pop("lm_head")
    model.get_output_embeddings = lambda: model.unembed
    with pytest.raises(wb.UnsupportedError, match="'unembed', which is no head"):
        lineage.append_lora(adapted(model, target_modules=["embed_tokens"]))
    assert lineage.log() == []


def test_an_unknown_model_type_takes_its_heads_name_from_the_live_model(tmp_path):
    model, lineage = start(tmp_path, "tied")
    config = json.loads(lineage.checkout().files["config.json"]) | {"model_type": "next_year"}
    lineage.append([wb.operations.SetFile("config.json", json.dumps(config).encode())])
    model.unembed = model._modules.pop("lm_head")
    model.get_output_embeddings = lambda: model.unembed
    lineage.append_lora(adapted(model, target_modules=["embed_tokens"]), on=1)
    assert torch.equal(lineage.checkout()["unembed.weight"].torch(), model.unembed.weight)


@pytest.mark.parametrize("module", ["lm_head", "model.embed_tokens"])
def test_a_live_layer_that_changes_its_own_output_is_refused(module, tmp_path):
    model, lineage = start(tmp_path, "llama")
    layer = model.get_submodule(module)
    plain = type(layer)
    layer.__class__ = type("Own", (plain,), {"forward": lambda self, x: 2 * plain.forward(self, x)})
    with pytest.raises(wb.UnsupportedError, match=f"{module}' cannot be merged"):
        lineage.append_lora(adapted(model, target_modules=[module]))


def test_training_resumes_from_an_export(tmp_path):
    def train(live):
        optimizer = torch.optim.SGD(live.parameters(), lr=0.1)
        for _ in range(3):
            live(input_ids=TOKENS, labels=TOKENS).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return logits(live)

    model, lineage = start(tmp_path, "llama")
    live = adapted(model, target_modules=QV, use_dora=True, modules_to_save=["lm_head"])
    halfway = train(live)
    lineage.append_lora(live)
    lineage.export_adapter(tmp_path / "exported")
    fresh = type(model).from_pretrained(tmp_path / "base")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        resumed = PeftModel.from_pretrained(fresh, tmp_path / "exported", is_trainable=True)
    wanted = train(live)
    assert (wanted - halfway).abs().max() > 0.01
    assert_close(train(resumed), wanted)
    saved = json.loads((tmp_path / "exported" / "adapter_config.json").read_text())
    assert saved["peft_version"] == peft.__version__
