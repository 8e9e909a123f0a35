"""wb.Adapter, and adapters that are applied as a model is opened."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import language_models
import peft_folders
import weightbox as wb
from models import weights
from peft_folders import EMBED, HEAD, UP, K, Q, adapter, dora, embedding_pair, llama, pair
from weightbox.cli import main


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-5)


def folder_in(parent, name):
    (parent / name).mkdir()
    return parent / name


def best(matrix, rank):
    u, values, vt = np.linalg.svd(matrix, full_matrices=False)
    return u[:, :rank] * values[:rank] @ vt[:rank], (values[:rank] ** 2).sum() / (values**2).sum()


@pytest.fixture
def runnable(tmp_path, monkeypatch):
    """A base that llama.cpp would run, and the update of an adapter for it, at rank 4."""
    monkeypatch.chdir(tmp_path)
    language_models.llama("narrow", width=64, inner=64)
    wb.convert("narrow", "base", "f32")
    keys, product = pair(Q, 64, 64, rank=4)
    adapter(tmp_path, keys, r=4, target_modules=["q_proj"])
    return 1.5 * product


def gain(base, adapters, name=f"{Q}.weight"):
    tuned = wb.open(base, adapters=adapters)
    return tuned[name].numpy().astype(np.float64) - wb.open(base)[name].numpy()


# The object


def test_targets_give_rank_scale_and_norm(tmp_path):
    (q, q_product), (k, k_product) = pair(Q, 8, 8), pair(K, 4, 8, rank=3)
    whole = {"model.norm.weight": weights(8)}
    found = wb.Adapter(adapter(tmp_path, q | k | whole, rank_pattern={"k_proj": 3}))
    assert found.kind == "peft" and found.base is None and "2 targets" in repr(found)
    assert found.targets == {
        f"{K}.weight": wb.Target(3, 2, pytest.approx(2 * np.linalg.norm(k_product))),
        f"{Q}.weight": wb.Target(2, 3, pytest.approx(3 * np.linalg.norm(q_product))),
    }
    assert found.others == {"model.norm.weight": "replaced"}


def test_a_base_checks_every_key_at_once(tmp_path):
    _, lineage = llama(tmp_path)
    with pytest.raises(KeyError, match="o_proj"):
        wb.Adapter(adapter(tmp_path, pair(Q.replace("q_", "o_"), 8, 8)[0]), lineage.path)


def test_resizing_gives_the_nearest_update_and_keeps_the_rest(tmp_path):
    arrays, lineage = llama(tmp_path)
    (q, product), (k, small) = pair(Q, 8, 8, rank=4), pair(K, 4, 8, rank=1)
    norms = {f"{m}.lora_magnitude_vector": 1 + weights(n) for m, n in ((Q, 8), (K, 4))}
    settings = {"r": 4, "rank_pattern": {"k_proj": 1}, "use_rslora": True, "use_dora": True}
    path = adapter(tmp_path, q | k | norms, **settings)
    (path / "chat_template.jinja").write_text("{{ messages }}")
    resized, (wanted, energy) = wb.Adapter(path).resize(3).resize(2), best(3 * product, 2)
    assert [
        (t.rank, t.scale, t.kept) for t in map(resized.targets.get, sorted(resized.targets))
    ] == [
        (1, 6, 1),
        (2, 3, pytest.approx(energy)),
    ]
    resized.save(tmp_path / "small")
    assert (tmp_path / "small" / "chat_template.jinja").read_text() == "{{ messages }}"
    for given in (resized, tmp_path / "small"):
        lineage.append_lora(given, tokenizer=False)
        for module, update in ((Q, wanted), (K, 6 * small)):
            name, magnitude = f"{module}.weight", norms[f"{module}.lora_magnitude_vector"]
            assert_close(lineage.checkout()[name], dora(arrays[name] + update, magnitude))
    with pytest.raises(ValueError, match="at least 1"):
        resized.resize(0)


def test_each_expert_is_resized_by_itself(tmp_path):
    name = "mlp.experts.down_proj"
    lineage = peft_folders.history(tmp_path, {name: np.zeros((3, 8, 6), "f4")})
    keys, _ = pair("mlp.experts", 8, 6, rank=3 * 2)
    whole = wb.Adapter(adapter(tmp_path, keys, target_parameters=[name]))
    updates = gain(lineage.path, whole, name)
    assert whole.targets == {name: wb.Target(2, 3, pytest.approx(np.linalg.norm(updates)))}
    assert_close(gain(lineage.path, whole.resize(1), name), [best(u, 1)[0] for u in updates])


def test_it_goes_between_peft_and_llama_cpp(runnable):
    with pytest.raises(ValueError, match="base="):
        wb.Adapter("adapter").save("lora.gguf")
    wb.Adapter("adapter", "base").save("lora.gguf")
    again = wb.Adapter("lora.gguf", "base")
    assert (again.kind, list(again.targets)) == ("llama.cpp", ["blk.0.attn_q.weight"])
    again.resize(2).save("peft")
    assert_close(gain("base", "lora.gguf"), runnable)
    assert_close(gain("base", "peft"), best(runnable, 2)[0])


def test_the_export_of_a_tied_embedding_adapts_the_head_too(tmp_path):
    arrays, lineage = llama(tmp_path, tied=True)
    operations = wb.operations
    steps = [
        operations.LowRank(f"{EMBED}.weight", weights(2, 8), weights(10, 2)),
        operations.LowRank(f"{Q}.weight", weights(2, 8), weights(8, 2)),
        operations.Add(f"{Q}.bias", weights(8)),
        operations.Replace("model.norm.weight", weights(8)),
    ]
    wanted = lineage.checkout(lineage.append(steps))
    lineage.export_adapter(tmp_path / "peft")
    config = json.loads((tmp_path / "peft" / "adapter_config.json").read_text())
    assert (config["target_modules"], config["modules_to_save"]) == (
        [EMBED, HEAD, Q],
        ["model.norm"],
    )
    found = wb.open(lineage.path, adapters=tmp_path / "peft")
    assert found.keys() == arrays.keys() and wb.diff(found, wanted).equal


# Opening with adapters


def test_adapters_add_up_at_their_strengths(runnable):
    assert_close(gain("base", ("adapter", 0.5)), runnable / 2)
    several = [Path("adapter"), (wb.Adapter("adapter"), -3)]
    assert_close(gain("base", several), -2 * runnable)
    assert not gain("base", [("adapter", 0)]).any()


def test_several_adapters_round_once(runnable):
    assert wb.open("narrow")[f"{Q}.weight"].encoding == "bf16"
    assert abs(gain("narrow", ["adapter", ("adapter", -1)])).max() < 1e-5


@pytest.mark.parametrize("adapters", [[3], [("adapter", "1")], [("adapter", 1, 2)], 7])
def test_what_is_no_adapter_is_refused(runnable, adapters):
    with pytest.raises(TypeError, match="an adapter is a path"):
        wb.open("base", adapters=adapters)


def test_a_diverged_adapter_or_strength_is_refused(runnable, tmp_path):
    with pytest.raises(ValueError, match="finite"):
        wb.open("base", adapters=[("adapter", np.nan)])
    keys = {name: value * np.nan for name, value in pair(Q, 64, 64)[0].items()}
    with pytest.raises(ValueError, match="diverged"):
        wb.open("base", adapters=[adapter(tmp_path, keys)])


@pytest.mark.parametrize("options", [{"encoding": "q8_0"}, {"rounding": "stochastic"}])
def test_it_writes_what_a_history_would(runnable, options):
    Path("adapter/chat_template.jinja").write_text("{{ messages[0].content }}")
    wb.convert("narrow", "base.hk")
    wb.Lineage("base.hk").append_lora("adapter")
    merged = wb.Lineage("base.hk").merge("merged.gguf", **options)
    direct = wb.convert(wb.open("narrow", adapters=["adapter"]), "direct.gguf", **options)
    assert wb.diff("direct.gguf", "merged.gguf").equal
    assert wb.open("direct.gguf").metadata["tokenizer.chat_template"].startswith("{{ messages[0]")
    survived = [{row.name: row.survived for row in r.tensors} for r in (direct, merged)]
    assert survived[0] == survived[1] and survived[0]["blk.0.attn_q.weight"] > 0.9


def test_names_and_pickles_follow_the_adapters(runnable):
    renamed = wb.open("base", names="gguf", adapters=["adapter"])
    wb.convert("base", "base.gguf")
    assert_close(
        renamed["blk.0.attn_q.weight"],
        wb.open("base.gguf", adapters="adapter")["blk.0.attn_q.weight"],
    )
    copy = pickle.loads(pickle.dumps(renamed))
    assert wb.diff(copy, renamed).equal
    weaker = wb.open("base", names="gguf", adapters=[("adapter", 0.5)])
    assert renamed.__dask_tokenize__() != weaker.__dask_tokenize__()


def test_a_frozen_embedding_does_not_undo_an_earlier_adapter(tmp_path):
    arrays, lineage = llama(tmp_path)
    (keys, update), name = embedding_pair(10, 8), f"{EMBED}.weight"
    path = adapter(tmp_path, keys | {f"{EMBED}.base_layer.weight": arrays[name]})
    assert_close(gain(lineage.path, [path, (path, 2)], name), 9 * update)
    trained = adapter(folder_in(tmp_path, "other"), pair(UP, 12, 8)[0] | {name: arrays[name] + 1})
    with pytest.raises(wb.DataError, match="put it first"):
        wb.open(lineage.path, adapters=[path, trained])
    assert_close(
        gain(lineage.path, [trained, wb.Adapter(adapter(tmp_path, keys))], name), 1 + 3 * update
    )
    with pytest.warns(wb.LossWarning, match="in full"):
        assert_close(gain(lineage.path, (trained, 0.5), name), 1)


# The command line


def test_convert_applies_adapters(runnable, capsys):
    Path("adapter").rename("lr=2")
    assert main(["convert", "base", "out", "--adapter", "lr=2", "--adapter", "lr=2=-0.5"]) == 0
    name = f"{Q}.weight"
    assert_close(wb.open("out")[name], wb.open("base")[name] + runnable / 2)
    assert main(["convert", "base", "bad", "--adapter", "absent=x"]) == 2
    assert "PATH=STRENGTH" in capsys.readouterr().err


def test_converting_an_adapter_leads_to_export(runnable, capsys):
    main(["convert", "adapter", "copy.gguf"])
    assert capsys.readouterr().err.count("export and its --base") == 1
    assert main(["export", "adapter", "lora.gguf"]) != 0
    assert "--base" in capsys.readouterr().err
    assert main(["export", "adapter", "lora.gguf", "--base", "base", "--rank", "2"]) == 0
    assert_close(gain("base", "lora.gguf"), best(runnable, 2)[0])


def test_a_mapping_gives_each_adapter_its_strength(runnable):
    assert_close(gain("base", {"adapter": 0.5}), runnable / 2)
    tuned = pickle.loads(pickle.dumps(wb.open("base", adapters={"adapter": 0.5})))
    file = wb.Adapter("adapter").path
    assert wb.diff("base", tuned).sides[1] == f"{tuned.path} + 0.5 x {file}"
    assert f"adapters: 0.5 x {file}" in str(tuned.rename({}))


def test_an_empty_path_is_not_the_adapter_in_this_folder(runnable):
    wb.convert("base", "m.hk")
    for call in (wb.Adapter, wb.Lineage("m.hk").append_lora):
        with pytest.raises(ValueError, match="path is empty"):
            call("")


def test_the_format_option_picks_the_program(runnable):
    wb.Adapter("adapter", "base").save("for-llama-cpp", format="gguf")
    assert wb.Adapter("for-llama-cpp").kind == "llama.cpp"
    assert_close(gain("base", "for-llama-cpp"), runnable)


def test_a_record_stands_for_its_model(runnable):
    wb.convert("base", "m.hk")
    lineage = wb.Lineage("m.hk")
    record = lineage.append_lora("adapter")
    assert wb.diff(wb.Adapter("adapter", record).base, lineage.checkout()).equal
    assert wb.diff(wb.combine([record], "task_arithmetic", [0], base=record), record).equal
    wb.convert(record, "tuned.hk")
    assert wb.verify("tuned.hk", record) and not wb.verify("base", record)
    with pytest.raises(TypeError, match="a model is a path, a Model, a Record"):
        wb.combine([wb.Adapter("adapter")])
    with pytest.raises(TypeError, match="give weights as weights="):
        wb.combine([record, "base"], [1, 2])
