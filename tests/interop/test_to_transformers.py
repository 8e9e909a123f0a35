"""Models as torch and transformers take them. test_families.py does the same for every family."""

import json
import sys

import numpy as np
import peft
import pytest
import torch
import transformers as hf

import tiny_models
import weightbox as wb
from llama_tools import tiny_model
from packed_checkpoints import make
from tiny_models import logits

EXPERTS = ["mixtral", "qwen3_moe", "gpt_oss"]
OTHERS = ["llama", "tied", "gpt2", "bert", "roberta", "albert", "modernbert", "t5", "bart"]


def with_config(folder, path, **changes):
    model = wb.open(folder)
    wb.save(path, model, files={"config.json": json.dumps(model.config | changes).encode()})
    return wb.open(path)


@pytest.mark.filterwarnings("error::weightbox.LossWarning")
@pytest.mark.parametrize("kind", OTHERS + EXPERTS)
def test_a_network_is_the_one_that_was_saved(tmp_path, kind):
    expected, lineage = tiny_models.start(tmp_path, kind)
    network = lineage.checkout().to_transformers()
    assert type(network) is type(expected)
    assert torch.equal(logits(network), logits(expected))
    assert len(list(network.parameters())) == len(list(expected.parameters()))  # the same ties


@pytest.mark.parametrize("kind", OTHERS)
def test_a_state_dict_loads_strictly_and_has_the_ties(tmp_path, kind):
    expected, lineage = tiny_models.start(tmp_path, kind)
    tensors = lineage.checkout().state_dict()
    network = type(expected)(expected.config)
    network.load_state_dict(tensors)
    assert torch.equal(logits(network), logits(expected))
    distinct = {tensor.data_ptr() for tensor in expected.state_dict().values()}
    assert len(set(map(id, tensors.values()))) == len(distinct)


@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        ("tied", {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}),
        ("mixtral", {"target_modules": [], "target_parameters": ["mlp.experts.down_proj"]}),
    ],
)
def test_a_generation_runs_as_its_adapter_did(tmp_path, kind, targets):
    base, lineage = tiny_models.start(tmp_path, kind)
    before = logits(base)
    tuned = tiny_models.perturb(peft.get_peft_model(base, peft.LoraConfig(r=2, **targets)))
    lineage.append_lora(tuned)
    assert not torch.allclose(logits(tuned), before, atol=1e-3)
    found = logits(lineage.checkout().to_transformers())
    torch.testing.assert_close(found, logits(tuned), atol=1e-5, rtol=0)


def test_a_quantized_gguf_runs_as_its_decoded_folder(tmp_path):
    tiny_model(tmp_path / "hf", "mixtral", num_local_experts=3, tie_word_embeddings=True)
    wb.convert(tmp_path / "hf", tmp_path / "m.gguf", "q8_0")
    wb.convert(tmp_path / "m.gguf", tmp_path / "decoded", "f32")
    gguf = wb.open(tmp_path / "m.gguf")
    assert gguf.config == wb.open(tmp_path / "decoded").config
    for dtype in (torch.float32, torch.bfloat16):
        expected = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "decoded", dtype=dtype)
        assert torch.equal(logits(gguf.to_transformers(dtype=dtype)), logits(expected))
    tensors = gguf.state_dict("float16")
    assert tensors["lm_head.weight"] is tensors["model.embed_tokens.weight"]
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float16}


@pytest.mark.parametrize("kind", ["awq", "modelopt nvfp4"])
def test_a_packed_checkpoint_runs_with_its_unpacked_values(tmp_path, kind):
    expected = tiny_model(tmp_path / "floats", intermediate_size=128)
    tensors = dict(expected.named_parameters())
    name = "model.layers.0.mlp.down_proj.weight"
    packed = make(kind, tuple(tensors[name].shape), 0)
    tensors.pop(name).data = torch.tensor(packed.values)
    tensors |= {name.removesuffix("weight") + end: t for end, t in packed.members.items()}
    config = wb.open(tmp_path / "floats").config | packed.config
    wb.save(tmp_path / "packed", tensors, files={"config.json": json.dumps(config).encode()})
    model = wb.open(tmp_path / "packed")
    assert model.config == config
    assert model.state_dict().keys() == expected.state_dict().keys()
    assert torch.equal(logits(model.to_transformers()), logits(expected))


def test_gpt2_as_published_generates_and_no_file_is_written(gpt2_folder):
    written, is_watching = [], True

    def watch(event, arguments):
        if is_watching and event == "open" and "w" in str(arguments[1]):
            written.append(arguments[0])

    expected, model = hf.AutoModelForCausalLM.from_pretrained(gpt2_folder), wb.open(gpt2_folder)
    sys.addaudithook(watch)
    network = model.to_transformers()
    is_watching = False
    assert not written
    tokens = torch.tensor([[464, 3139, 286]])
    assert torch.equal(*(each.generate(tokens, max_new_tokens=3) for each in (network, expected)))


def test_options_and_the_generation_config_apply(tmp_path):
    source = tiny_model(tmp_path)
    source.generation_config.update(do_sample=True, top_k=7)
    source.save_pretrained(tmp_path)
    model = wb.open(tmp_path)
    network = model.to_transformers(dtype="float16", attn_implementation="eager", use_cache=False)
    assert (network.dtype, network.config.use_cache) == (torch.float16, False)
    assert network.config._attn_implementation == "eager"
    assert network.generation_config.top_k == 7
    assert type(model.to_transformers(hf.AutoModel)) is hf.LlamaModel
    with pytest.warns(wb.LossWarning, match=r"lacks 1 .* 'score\.weight'"):
        classifier = model.to_transformers(hf.AutoModelForSequenceClassification, num_labels=3)
    assert classifier.score.out_features == 3


def test_training_the_network_leaves_the_model_alone(tmp_path):
    tiny_model(tmp_path)
    model = wb.open(tmp_path)
    before = model.fingerprint
    tiny_models.perturb(model.to_transformers())
    assert model.fingerprint == wb.open(tmp_path).fingerprint == before


def test_a_config_chooses_only_among_transformers_networks(tmp_path):
    expected = tiny_model(tmp_path / "hf")
    odd = with_config(tmp_path / "hf", tmp_path / "odd.hk", architectures=["pipeline", "BertModel"])
    assert type(odd.to_transformers()) is hf.LlamaForCausalLM
    unknown = with_config(tmp_path / "hf", tmp_path / "unknown.hk", model_type="mine")
    with pytest.raises(wb.UnsupportedError, match=r"no model_type 'mine'.*config="):
        unknown.to_transformers()
    network = unknown.to_transformers(config=expected.config, model_class=hf.LlamaForCausalLM)
    assert torch.equal(logits(network), logits(expected))


def test_a_model_without_a_config(tmp_path):
    wb.save(tmp_path / "m.gguf", {"w": np.ones(2, "f4"), "steps": np.arange(2, dtype="i4")})
    model = wb.open(tmp_path / "m.gguf")
    assert model.config == {}
    dtypes = [tensor.dtype for tensor in model.state_dict(torch.float64).values()]
    assert dtypes == [torch.float64, torch.int32]
    with pytest.raises(wb.FormatError, match="names a model_type"):
        model.to_transformers()
    with pytest.raises(ValueError, match="float types"):
        model.state_dict("int8")
