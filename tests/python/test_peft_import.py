"""PEFT adapters, built by hand, against LoRA's formulas in NumPy. Nothing here needs torch."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import pytorch_builder
import weightbox as wb
from models import weights
from peft_folders import (
    EMBED,
    HEAD,
    UP,
    K,
    Q,
    adapter,
    assert_changes,
    assert_exports,
    config_of,
    dora,
    embedding_pair,
    history,
    llama,
    pair,
    tensors,
)

E, H = f"{EMBED}.weight", f"{HEAD}.weight"


def check(lineage, path, base, changed):
    record = lineage.append_lora(path)
    assert_changes(lineage, base, changed)
    assert_exports(lineage, path)
    return record


@pytest.mark.parametrize(
    ("config", "scale"), [({}, 3), ({"lora_alpha": 0.5}, 0.25), ({"use_rslora": True}, 6 / 2**0.5)]
)
def test_scale(config, scale, tmp_path):
    base, lineage = llama(tmp_path)
    keys, product = pair(UP, 12, 8)
    changed = {f"{UP}.weight": base[f"{UP}.weight"] + scale * product}
    record = check(lineage, adapter(tmp_path, keys, **config), base, changed)
    assert record.details["peft"]["config"]["r"] == 2
    assert list(record.details["peft"]["keys"]) == [f"base_model.model.{key}" for key in keys]


def test_each_target_has_its_own_rank_and_alpha(tmp_path):
    base, lineage = llama(tmp_path)
    (q, dq), (k, dk), (up, dup) = pair(Q, 8, 8, 4), pair(K, 4, 8), pair(UP, 12, 8, 1)
    path = adapter(
        tmp_path,
        q | k | up,
        rank_pattern={"q_proj": 4, r"mlp\..*": 1, "_proj": 7},  # a pattern starts after a dot
        alpha_pattern={"^model.*k_proj": 5, "^k_proj": 99, "up_proj": 2},
    )
    updates = {Q: 6 / 4 * dq, K: 5 / 2 * dk, UP: 2 / 1 * dup}
    check(lineage, path, base, {f"{m}.weight": base[f"{m}.weight"] + updates[m] for m in updates})


def test_dora_has_one_norm_for_each_output(tmp_path):
    base, lineage = llama(tmp_path)
    (q, dq), (embed, de), magnitude = pair(Q, 8, 8), embedding_pair(10, 8), weights(8)
    keys = q | embed | {f"{module}.lora_magnitude_vector": magnitude for module in (Q, EMBED)}
    changed = {
        f"{Q}.weight": dora(base[f"{Q}.weight"] + 3 * dq, magnitude),
        E: dora((base[E] + 3 * de).T, magnitude).T,
    }
    check(lineage, adapter(tmp_path, keys, use_dora=True), base, changed)


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(
    ("model_type", "fused", "transposed"),
    [
        ("gpt2", None, True),
        ("gpt_bigcode", None, False),
        (None, (8, 24), True),
        ("x", (24, 8), False),
    ],
)
def test_orientation_is_the_architectures(model_type, fused, transposed, flag, use_dora, tmp_path):
    name, magnitude = "h.0.attn.c_proj.weight", weights(8)
    base = tensors({name: (8, 8)} | ({"h.0.attn.c_attn.weight": fused} if fused else {}))
    lineage = history(tmp_path, base, model_type and {"model_type": model_type})
    keys, product = pair("transformer.h.0.attn.c_proj", 8, 8)
    upright = (base[name].T if transposed else base[name]) + 3 * product
    if use_dora:
        keys["transformer.h.0.attn.c_proj.lora_magnitude_vector"] = magnitude
        upright = dora(upright, magnitude)
    path = adapter(tmp_path, keys, fan_in_fan_out=flag, use_dora=use_dora)
    check(lineage, path, base, {name: upright.T if transposed else upright})


@pytest.mark.parametrize("transpose", [False, True])
def test_an_unknown_square_layer_needs_to_be_told(transpose, tmp_path):
    base = tensors({"mix.weight": (8, 8), "wide.weight": (8, 12)})
    lineage = history(tmp_path, base)
    (mix, square), (wide, oblong) = pair("mix", 8, 8), pair("wide", 12, 8)
    path = adapter(tmp_path, mix | wide, fan_in_fan_out=transpose)
    with pytest.raises(wb.UnsupportedError, match=r"'mix\.weight' is square.*transpose=True"):
        lineage.append_lora(path)
    lineage.append_lora(path, transpose=transpose)
    changed = {
        "mix.weight": base["mix.weight"] + 3 * (square.T if transpose else square),
        "wide.weight": base["wide.weight"] + 3 * oblong.T,
    }
    assert_changes(lineage, base, changed)


def test_multihead_attention_is_refused_by_name(tmp_path):
    lineage = history(tmp_path, tensors({"attention.in_proj_weight": (24, 8)}))
    with pytest.raises(wb.UnsupportedError, match="MultiheadAttention"):
        lineage.append_lora(adapter(tmp_path, pair("attention", 24, 8)[0]))


def test_a_convolution(tmp_path):
    base = tensors({"conv.weight": (5, 3, 2, 4)})
    a, b = weights(2, 3, 2, 4), weights(5, 2, 1, 1)
    path = adapter(tmp_path, {"conv.lora_A.weight": a, "conv.lora_B.weight": b})
    wanted = base["conv.weight"] + 3 * np.einsum("or,rihw->oihw", b[..., 0, 0], a)
    check(history(tmp_path, base), path, base, {"conv.weight": wanted})


def test_whole_tensors_come_before_the_factors(tmp_path):
    base, lineage = llama(tmp_path)
    keys, product = pair(Q, 8, 8)
    new = tensors({"weight": (8, 8), "bias": (8,), "extra": (8,), "score": (3, 8)})
    keys |= {
        f"{Q}.base_layer.weight": new["weight"],
        f"{Q}.base_layer.bias": new["bias"],
        f"{Q}.lora_B.bias": new["extra"],
        "score.weight": new["score"],
    }
    changed = {
        f"{Q}.weight": new["weight"] + 3 * product,
        f"{Q}.bias": new["bias"] + 3 * new["extra"],
        "score.weight": new["score"],
    }
    path = adapter(tmp_path, keys, bias="all", lora_bias=True, modules_to_save=["score"])
    check(lineage, path, base, changed)
    assert len(config_of(lineage)["id2label"]) == 3


@pytest.mark.parametrize("encoding", [None, "bf16"])
def test_a_matrix_that_equals_the_parents_is_not_stored(encoding, tmp_path):
    _, lineage = llama(tmp_path, encoding=encoding)
    keys = embedding_pair(10, 8)[0]
    path = adapter(
        tmp_path, keys | {f"{EMBED}.base_layer.weight": lineage.checkout()[E].dequantize()}
    )
    assert [type(op) for op in lineage.append_lora(path).operations()] == [wb.operations.LowRank]
    assert lineage.checkout()[E].encoding == (encoding or "f32")
    assert_exports(lineage, path)


@pytest.mark.parametrize("side", [EMBED, HEAD])
def test_one_side_of_a_tie_unties_it(side, tmp_path):
    base, lineage = llama(tmp_path, tied=True)
    keys, update = embedding_pair(10, 8) if side == EMBED else pair(HEAD, 10, 8)
    changed = {E: base[E], H: base[E]} | {f"{side}.weight": base[E] + 3 * update}
    record = check(lineage, adapter(tmp_path, keys), base, changed)
    assert wb.operations.Copy(H, E) in record.operations()
    lineage.merge(tmp_path / "merged")
    assert {E, H} <= wb.open(tmp_path / "merged").keys()
    config = json.loads((tmp_path / "merged" / "config.json").read_bytes())
    assert config["tie_word_embeddings"] is False and config["model_type"] == "llama"


def test_a_tie_that_is_stored_twice(tmp_path):
    base = tensors({E: (10, 8), f"{Q}.weight": (8, 8)})
    base[H], rows = base[E].copy(), weights(1, 8)
    lineage = history(tmp_path, base, {"tie_word_embeddings": True})
    path = adapter(
        tmp_path,
        {f"{EMBED}.token_adapter.trainable_tokens_delta": rows},
        trainable_token_indices=[0],
    )
    check(lineage, path, base, dict.fromkeys((E, H), np.concatenate([rows, base[E][1:]])))
    assert config_of(lineage)["tie_word_embeddings"] is True


@pytest.mark.parametrize("tied", [False, True])
def test_added_tokens(tied, tmp_path):
    base, lineage = llama(tmp_path, tied)
    grown, rows = np.concatenate([base[E], weights(3, 8)]), weights(2, 8, seed=7)
    head = grown if tied else weights(13, 8)
    keys = {
        f"{EMBED}.token_adapter.base_layer.weight": grown,
        f"{EMBED}.token_adapter.trainable_tokens_delta": rows,
        H: head,
    }
    path = adapter(tmp_path, keys, trainable_token_indices=[12, 4])
    (path / "tokenizer.json").write_text('{"more": "tokens"}')
    wanted = grown.copy()
    wanted[[12, 4]] = rows
    check(lineage, path, base, {E: wanted} | ({} if tied else {H: head}))
    assert (config_of(lineage)["vocab_size"], config_of(lineage)["tie_word_embeddings"]) == (
        13,
        tied,
    )
    assert lineage.checkout().files["tokenizer.json"] == b'{"more": "tokens"}'
    assert (tmp_path / "exported" / "tokenizer.json").exists()


def test_what_shares_an_embedding_grows_with_it(tmp_path):
    shared, bias, grown = weights(10, 8), weights(1, 10), weights(13, 8, seed=1)
    names = ["decoder.embed_tokens.weight", "encoder.embed_tokens.weight", "shared.weight"]
    base = dict.fromkeys(names, shared) | {"final_logits_bias": bias, "q.weight": weights(4, 8)}
    config = {"is_encoder_decoder": True, "share_encoder_decoder_embeddings": True}
    lineage, (keys, update) = history(tmp_path, base, config), pair("q", 4, 8)
    changed = dict.fromkeys(names, grown) | {
        "final_logits_bias": np.append(bias, [[0, 0, 0]], axis=1),
        "q.weight": base["q.weight"] + 3 * update,
    }
    check(lineage, adapter(tmp_path, keys | {"shared.weight": grown}), base, changed)
    assert config_of(lineage) == config | {"vocab_size": 13, "decoder_vocab_size": 13}


def expert_pair(module, shape, upright):
    """PEFT's packed keys for a parameter, and the update of each expert."""
    count, outputs, inputs = shape if upright else (shape[0], shape[2], shape[1])
    a, b = weights(count * 2, inputs, seed=len(module)), weights(outputs, 2 * count, seed=3)
    products = np.stack([b[:, e::count] @ a[2 * e : 2 * e + 2] for e in range(count)])
    keys = {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    return keys, 3 * (products if upright else products.swapaxes(1, 2))


@pytest.mark.parametrize("upright", [False, True])
def test_stacked_experts(upright, tmp_path):
    # More than one tile of the kernel, and a square parameter that takes its sibling's layout.
    base = tensors({"moe.gate_up_proj": (3, 300, 150), "moe.down_proj": (3, 150, 150)})
    first, up = expert_pair("moe.base_layer", (3, 300, 150), upright)
    second, down = expert_pair("moe", (3, 150, 150), upright)
    lineage = history(tmp_path, base)
    path = adapter(tmp_path, first | second, target_parameters=["down_proj", "moe.gate_up_proj"])
    changed = {name: base[name] + update for name, update in zip(base, (up, down), strict=True)}
    check(lineage, path, base, changed)
    stack = lineage.checkout()["moe.gate_up_proj"]
    np.testing.assert_array_equal(stack[2, 7:9], stack.numpy()[2, 7:9])
    extra = {"moe.lora_B.bias": weights(150)}
    path = adapter(tmp_path, second | extra, target_parameters=["down_proj"], lora_bias=True)
    with pytest.raises(ValueError, match="no other key"):
        lineage.append_lora(path)


@pytest.mark.parametrize(
    ("version", "upright"), [("0.18.1", False), ("0.19.0", False), ("0.19.1", True), (None, None)]
)
def test_square_experts_follow_the_version(version, upright, tmp_path):
    base = tensors({f"l.block_sparse_moe.experts.{e}.w2.weight": (8, 8) for e in range(3)})
    lineage = history(tmp_path, base)
    keys, updates = expert_pair("l.mlp.experts", (3, 8, 8), upright)
    path = adapter(tmp_path, keys, target_parameters=["down_proj"], peft_version=version)
    if upright is None:
        with pytest.raises(wb.UnsupportedError, match=r"are square.*live model"):
            lineage.append_lora(path)
    else:
        check(lineage, path, base, {name: base[name] + updates[e] for e, name in enumerate(base)})


@pytest.mark.parametrize(
    "spelling",
    [
        "{}.lora_{}.weight",
        "base_model.model.{}.lora_{}.default.weight",
        "_orig_mod.base_model.model.{}.lora_{}.weight",
        "module._orig_mod.base_model.model.{}.lora_{}.my-run.weight",
        "base_model.model._orig_mod.{}._checkpoint_wrapped_module.lora_{}.weight",
        "base_model.model.module.{}.lora_{}.weight",
    ],
)
@pytest.mark.parametrize("module", [UP, UP.removeprefix("model.")])
def test_spellings_of_a_key(spelling, module, tmp_path):
    base, lineage = llama(tmp_path)
    keys, product = pair(UP, 12, 8)
    state = {spelling.format(module, f): a for f, a in zip("AB", keys.values(), strict=True)}
    lineage.append_lora(state, config={"r": 2, "lora_alpha": 6, "target_modules": {"up_proj"}})
    assert_changes(lineage, base, {f"{UP}.weight": base[f"{UP}.weight"] + 3 * product})


def test_ways_to_name_an_adapter(tmp_path):
    _, lineage = llama(tmp_path)
    (tmp_path / "run").mkdir()
    keys = {key: a.astype(ml_dtypes.bfloat16) for key, a in pair(UP, 12, 8)[0].items()}
    path = adapter(tmp_path / "run", keys)
    config, file = path / "adapter_config.json", path / "adapter_model.safetensors"
    for source in (path, str(path), path.parent, config, file):
        lineage.append_lora(source)
    for source in (path, config, json.loads(config.read_text())):
        lineage.append_lora(wb.open(file), config=source)
    assert len({lineage.checkout(record).fingerprint for record in lineage.log()}) == 1
    assert_exports(lineage, path)


def test_a_pickled_adapter(tmp_path):
    base, lineage = llama(tmp_path)
    keys, product = pair(UP, 12, 8)
    path = adapter(tmp_path, keys)
    (path / "adapter_model.safetensors").unlink()
    state = {f"base_model.model.{key}": value for key, value in keys.items()}
    (path / "adapter_model.bin").write_bytes(pytorch_builder.checkpoint(state))
    for source in (path, path / "adapter_model.bin"):
        lineage.append_lora(source)
        assert_changes(lineage, base, {f"{UP}.weight": base[f"{UP}.weight"] + 3 * product})


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_config_as_windows_saves_it(encoding, newline, tmp_path):
    _, lineage = llama(tmp_path)
    path = adapter(tmp_path, pair(UP, 12, 8)[0], use_rslora=True, note="né")
    clean, config = lineage.append_lora(path), path / "adapter_config.json"
    config.write_bytes(config.read_text().replace("\n", newline).encode(encoding))
    assert lineage.append_lora(path).id == clean.id


@pytest.mark.parametrize(
    ("config", "warning"),
    [({"bias": "lora_only"}, "did not save"), ({"alpha_pattern": {".*": 1, "q_proj": 2}}, "sorts")],
)
def test_what_peft_lost_on_saving_is_announced(config, warning, tmp_path):
    _, lineage = llama(tmp_path)
    with pytest.warns(wb.LossWarning, match=warning):
        lineage.append_lora(adapter(tmp_path, pair(Q, 8, 8)[0], **config))


@pytest.mark.parametrize("encoding", [None, "q8_0"])
def test_a_base_from_a_gguf(encoding, tmp_path):
    def interleave(rows, heads):
        return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)

    shapes = {"blk.0.attn_k.weight": (16, 32), "blk.0.attn_k.bias": (16,)}
    metadata = {
        "general.architecture": "llama",
        "llama.attention.head_count": 4,
        "llama.attention.head_count_kv": 2,
    }
    arrays = tensors(shapes | {"token_embd.weight": (10, 32)})
    lineage = history(tmp_path, arrays, metadata=metadata, encoding=encoding)
    base = {name: tensor.numpy() for name, tensor in lineage.checkout().items()}
    (k, dk), (head, dh), bias, norms = pair(K, 16, 32), pair(HEAD, 10, 32), weights(16), weights(16)
    keys = k | head | {f"{K}.base_layer.bias": bias}
    keys |= {f"{K}.lora_magnitude_vector": norms, f"{HEAD}.lora_magnitude_vector": norms[:10]}
    path = adapter(tmp_path, keys, use_dora=True, bias="lora_only")
    lineage.append_lora(path)
    model = lineage.checkout()
    for name, wanted in {
        "blk.0.attn_k.weight": dora(
            base["blk.0.attn_k.weight"] + 3 * interleave(dk, 2), interleave(norms, 2)
        ),
        "blk.0.attn_k.bias": interleave(bias, 2),
        "output.weight": dora(base["token_embd.weight"] + 3 * dh, norms[:10]),
        "token_embd.weight": base["token_embd.weight"],
    }.items():
        np.testing.assert_allclose(model[name], wanted, 1e-3 if encoding else 1e-5, 1e-6)
    assert_exports(lineage, path)


def test_pairs_export_as_an_adapter_that_does_the_same(tmp_path):
    base, lineage = llama(tmp_path)
    shapes = {E: (3, 10, 8), f"{Q}.weight": (2, 8, 8), f"{UP}.weight": (2, 12, 8)}
    pairs = {name: (weights(r, i), weights(o, r, seed=1)) for name, (r, o, i) in shapes.items()}
    lineage.append_lora(pairs, alpha=5)
    lineage.export_adapter(tmp_path / "exported")
    lineage.append_lora(tmp_path / "exported")
    changed = {name: base[name] + 5 / len(a) * b @ a for name, (a, b) in pairs.items()}
    assert_changes(lineage, base, changed)


def test_what_export_refuses(tmp_path):
    _, lineage = llama(tmp_path)
    path, out = adapter(tmp_path, pair(Q, 8, 8)[0]), tmp_path / "out"
    lora, stacked = lineage.append_lora(path), lineage.append_lora(path, on=1)
    for record, problem in (
        (lineage.append_delta({E: weights(10, 8)}), "merge writes"),
        (lineage.append([wb.operations.Remove(E)], on=0), "does more"),
        (lineage.append_record("lora_adapter", b"?"), "opaque"),
    ):
        with pytest.raises(wb.UnsupportedError, match=problem):
            lineage.export_adapter(out, record)
    with pytest.raises(ValueError, match="folder"):
        lineage.export_adapter(tmp_path / "out.safetensors", lora)
    with pytest.raises(OSError, match="overwrite"):
        lineage.export_adapter(path, lora)
    assert not list(tmp_path.glob("out*"))
    with pytest.warns(wb.LossWarning, match="applies on generation 1"):
        lineage.export_adapter(out, stacked)


def test_no_optional_package_is_imported(tmp_path):
    _, lineage = llama(tmp_path)
    code = """if True:
        import sys, weightbox as wb
        lineage = wb.Lineage(sys.argv[1])
        lineage.append_lora(sys.argv[2])
        lineage.merge(sys.argv[2] + "-merged")
        lineage.export_adapter(sys.argv[2] + "-again")
        assert not sys.modules.keys() & {"torch", "peft", "transformers", "safetensors"}
    """
    path = adapter(tmp_path, pair(Q, 8, 8)[0])
    subprocess.run([sys.executable, "-c", code, lineage.path, path], check=True)


GOOD, A, B = pair(Q, 8, 8)[0], f"{Q}.lora_A.weight", f"{Q}.lora_B.weight"
TOKENS = {f"{EMBED}.token_adapter.trainable_tokens_delta": weights(1, 8)}
REFUSED = [
    ({}, {}, ValueError, "empty"),
    ({E: weights(10, 8)}, {}, ValueError, "no LoRA factors.*append_delta"),
    (GOOD | {A: np.full((2, 8), np.nan, "f4")}, {}, ValueError, "q_proj.*NaN"),
    (GOOD | {B: np.full((8, 2), np.inf, "f4")}, {}, ValueError, "q_proj.*infinite"),
    (GOOD | {"model.norm.weight": np.full(8, np.nan, "f4")}, {}, ValueError, "norm.*NaN"),
    (GOOD | {A: np.ones((2, 8), "i4")}, {}, ValueError, "must hold floats"),
    (GOOD | {A: weights(0)}, {}, ValueError, "gather them"),
    (GOOD | pair(Q.replace("0", "1"), 8, 8)[0], {}, KeyError, "layers.1.*no tensor.*nearest"),
    (GOOD | {"pooler.weight": weights(8, 8)}, {}, KeyError, "pooler"),
    (GOOD | {f"{Q}.lora_E": weights(2, 1)}, {}, wb.UnsupportedError, "lora_E"),
    (GOOD | {f"{Q}.lora_A.x.weight": GOOD[A]}, {}, ValueError, "repeats"),
    (GOOD | pair(Q.removeprefix("model."), 8, 8)[0], {}, ValueError, "both mean"),
    ({A: GOOD[A]}, {}, ValueError, "lora_B.weight' is missing"),
    (GOOD, {"use_dora": True}, ValueError, "magnitude_vector' is missing"),
    (GOOD | {f"{Q}.lora_magnitude_vector": weights(8)}, {}, ValueError, "config leaves it out"),
    (GOOD, {"r": 4}, ValueError, "the rank 4"),
    (pair(UP, 16, 8)[0], {}, ValueError, r"\[16, 8\].*\[12, 8\].*another model"),
    (GOOD | {"model.norm.weight": weights(9)}, {}, ValueError, "another model"),
    (embedding_pair(13, 8)[0], {}, ValueError, "save_embedding_layers=True"),
    (GOOD | {E: weights(13, 8)}, {}, ValueError, "lm_head.weight' is left with 10"),
    (TOKENS, {}, ValueError, "trainable_token_indices lists 0"),
    (TOKENS, {"trainable_token_indices": [10]}, ValueError, "token 10"),
    (pair(K, 4, 8)[0] | {f"{K}.lora_B.bias": weights(4)}, {"lora_bias": True}, wb.Error, "none"),
    (pair("mlp.experts", 8, 8, 6)[0], {"target_parameters": ["down_proj"]}, KeyError, "experts"),
    *(
        (GOOD, config, wb.UnsupportedError, named)
        for config, named in [
            ({"init_lora_weights": "pissa"}, "PiSSA.*path_initial_model"),
            ({"init_lora_weights": "pissa_niter_4"}, "PiSSA"),
            ({"init_lora_weights": "OLoRA"}, r"\(OLoRA"),
            ({"init_lora_weights": "corda"}, "CorDA"),
            ({"init_lora_weights": "loftq"}, "LoftQ.*append_delta"),
            ({"init_lora_weights": "next_year"}, "next_year"),
            ({"peft_type": "ADALORA", "r": None}, "ADALORA.*append_delta"),
            ({"alora_invocation_tokens": [1]}, "aLoRA"),
            ({"layer_replication": [[0, 1]]}, "layer replication"),
        ]
    ),
    *(
        (GOOD, {field: value}, wb.FormatError, f"adapter_config.json: .*{field}")
        for field, values in {
            "r": ["2", 0, 2.5, True, None],
            "lora_alpha": ["6", float("nan"), 10**400, None],
            "use_rslora": ["false", 1],
            "peft_type": [7],
            "rank_pattern": [[2], {"q": "2"}, {"(": 2}, {"q{99999999999}": 2}],
            "modules_to_save": ["lm_head"],
            "lora_dropout": [float("nan"), float("-inf")],
            "eva_config": [{"rho": float("inf")}, {"\ud800": 1}, json.loads("[" * 99 + "]" * 99)],
            "revision": ["\udc00"],
            "trainable_token_indices": [[-1], {"x": 3}],
        }.items()
        for value in values
    ),
]


@pytest.mark.parametrize(("keys", "config", "error", "text"), REFUSED)
def test_a_refused_adapter_leaves_the_file_unchanged(keys, config, error, text, tmp_path):
    _, lineage = llama(tmp_path)
    before = (tmp_path / "model.hk").read_bytes()
    with pytest.raises(error, match=text):
        lineage.append_lora(adapter(tmp_path, keys, **config))
    assert (tmp_path / "model.hk").read_bytes() == before


def test_sources_that_are_refused(tmp_path):
    _, lineage = llama(tmp_path)
    path = adapter(tmp_path, GOOD)
    config = path / "adapter_config.json"

    def refused(error, text, source=path, **options):
        with pytest.raises(error, match=text):
            lineage.append_lora(source, **options)

    refused(ValueError, "alpha", alpha=2)
    refused(TypeError, "needs config=", GOOD)
    refused(TypeError, "config must be", GOOD, config=8)
    refused(TypeError, "an adapter is", [GOOD])
    refused(FileNotFoundError, "nowhere", tmp_path / "nowhere")
    (tmp_path / "other").mkdir()
    refused(FileNotFoundError, "not a PEFT adapter", tmp_path / "other")
    (tmp_path / "other" / config.name).write_bytes(config.read_bytes())
    refused(ValueError, r"several adapters \(adapter, other\)", tmp_path)
    for text, problem in (("{", "not valid JSON"), ("[]", "JSON object"), ("{}", "no peft_type")):
        config.write_text(text)
        refused(wb.FormatError, problem)
    config.unlink()
    refused(FileNotFoundError, "pass config=")
    assert lineage.log() == []
