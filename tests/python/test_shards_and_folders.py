import json

import pytest

import weightbox as wb
from models import assert_holds, small_model

sharded_formats = pytest.mark.parametrize("format", ["hk", "gguf", "safetensors"])
FILES = {
    "config.json": b'{\n"name": "caf\xc3\xa9"\n}',
    "tokenizer.json": b"{}",
    "spiece.model": b"\0\r\n",
}


def save_shards(tmp_path, format):
    report = wb.save(tmp_path / f"m.{format}", small_model(), {"k": "v"}, max_shard_size="6.2KB")
    shards = sorted(tmp_path.glob("m-*"))
    assert [path.name for path in shards] == [f"m-0000{i}-of-00003.{format}" for i in (1, 2, 3)]
    assert sorted(report.paths) == sorted(map(str, tmp_path.iterdir()))
    return shards


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def folder(tmp_path):
    wb.save(tmp_path / "Model-0.5B", small_model(), files=FILES, max_shard_size=6200)
    return tmp_path / "Model-0.5B"


@sharded_formats
def test_any_shard_or_the_index_opens_the_set(tmp_path, format):
    save_shards(tmp_path, format)
    for path in tmp_path.iterdir():
        model = wb.open(path)
        assert_holds(model, small_model())
        assert dict(model.metadata) == {"k": "v"}
        assert wb.verify(path, strict=True)


@sharded_formats
def test_a_missing_shard_is_named(tmp_path, format):
    shards = save_shards(tmp_path, format)
    shards[1].unlink()
    for path in tmp_path.iterdir():
        with pytest.raises(wb.FormatError, match=f"missing: .*{shards[1].name}"):
            wb.open(path)


@pytest.mark.parametrize("format", ["hk", "gguf"])
def test_a_shard_out_of_place_is_refused(tmp_path, format):
    shards = save_shards(tmp_path, format)
    shards[2].write_bytes(shards[1].read_bytes())
    with pytest.raises(wb.FormatError, match="mixed up"):
        wb.open(shards[0])
    with pytest.raises(wb.FormatError, match="shard 2 of 3"):
        wb.open(shards[1].rename(tmp_path / f"alone.{format}"))


@sharded_formats
def test_set_metadata_rewrites_only_the_first_shard(tmp_path, format):
    shards = save_shards(tmp_path, format)
    inodes = [path.stat().st_ino for path in shards[1:]]
    wb.set_metadata(shards[2], {"k": "new"})
    assert [path.stat().st_ino for path in shards[1:]] == inodes
    model = wb.open(shards[1])
    assert dict(model.metadata) == {"k": "new"}
    assert_holds(model, small_model())


def test_a_new_set_replaces_the_old_one_of_its_name(tmp_path):
    save_shards(tmp_path, "hk")
    (tmp_path / "other.hk").write_bytes(b"stays")
    wb.convert(tmp_path / "m.hk", tmp_path / "m.hk", max_shard_size=13000)
    assert names_in(tmp_path) == [
        "m-00001-of-00002.hk",
        "m-00002-of-00002.hk",
        "m.hk.index.json",
        "other.hk",
    ]
    assert_holds(wb.open(tmp_path / "m.hk"), small_model())


def test_a_folder_goes_to_hk_and_back_whole(tmp_path, folder):
    (folder / "notes.txt").write_text("not the model's")
    wb.convert(folder, tmp_path / "m.hk")
    wb.convert(tmp_path / "m.hk", tmp_path / "back")
    assert names_in(tmp_path / "back") == sorted([*FILES, "model.safetensors"])
    assert {name: (tmp_path / "back" / name).read_bytes() for name in FILES} == FILES
    assert_holds(wb.open(tmp_path / "back"), small_model())


MODULES = {
    "modules.json": b"[]",
    "sentence_bert_config.json": b"{}",
    "config_sentence_transformers.json": b"{}",
    "tekken.json": b"{}",
    "1_Pooling/config.json": b"{}",
    "2_Dense/config.json": b"{}",
    "2_Dense/model.safetensors": b"weights",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}


def test_files_in_subfolders_go_through_hk_and_a_history(tmp_path, folder):
    others = ["checkpoint-5/config.json", "1_Pooling/notes.txt", "1_Pooling/deep/config.json"]
    for name, data in (MODULES | dict.fromkeys(others, b"{}")).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    assert dict(wb.open(folder).files) == FILES | MODULES
    wb.convert(folder, tmp_path / "m.hk")
    (folder / "1_Pooling/config.json").write_bytes(b'{"mode": "cls"}')
    wb.Lineage(tmp_path / "m.hk").append_delta(folder)
    wb.Lineage(tmp_path / "m.hk").merge(tmp_path / "back")
    assert dict(wb.open(tmp_path / "back").files) == dict(wb.open(folder).files)
    with pytest.warns(wb.LossWarning, match="2_Dense/model.safetensors"):
        wb.convert(folder, tmp_path / "m.safetensors")


def test_files_that_a_format_cannot_hold_are_a_loss(tmp_path, folder):
    with pytest.warns(wb.LossWarning, match="3 config and tokenizer files"):
        assert wb.convert(folder, tmp_path / "m.safetensors").losses


def test_a_full_folder_needs_overwrite_and_keeps_other_files(folder):
    (folder / "notes.txt").write_text("stays")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        wb.convert(folder, folder)
    wb.convert(folder, folder, overwrite=True)
    assert names_in(folder) == sorted([*FILES, "model.safetensors", "notes.txt"])
    assert_holds(wb.open(folder), small_model())


def test_a_stored_file_cannot_take_any_name_it_likes(tmp_path):
    with pytest.raises(ValueError, match="plain file name"):
        wb.save(tmp_path / "m.hk", {}, files={"../config.json": b""})
    wb.save(tmp_path / "m.hk", {}, files={".bashrc": b"x"})
    with pytest.warns(wb.LossWarning, match="bashrc"):
        wb.convert(tmp_path / "m.hk", tmp_path / "out")
    assert names_in(tmp_path / "out") == ["model.safetensors"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_json_reads_the_same_however_an_editor_saved_it(tmp_path, folder, codec):
    wb.convert(folder, tmp_path / "clean.hk")
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(codec))
    wb.convert(folder, tmp_path / "edited.hk")
    assert (tmp_path / "edited.hk").read_bytes() == (tmp_path / "clean.hk").read_bytes()


def edit_index(folder, name, shard):
    path = folder / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    index["weight_map"][name] = shard
    path.write_text(json.dumps(index))


@pytest.mark.parametrize("shard", ["../m.safetensors", "/etc/passwd", "a\\b", "..", "a\0", 3])
def test_an_index_may_not_point_outside_its_folder(folder, shard):
    edit_index(folder, "odd.weight", shard)
    with pytest.raises(wb.FormatError, match="outside its own folder"):
        wb.open(folder)


def test_an_index_may_not_promise_what_its_shards_lack(folder):
    edit_index(folder, "ghost", "model-00001-of-00003.safetensors")
    with pytest.raises(wb.FormatError, match="'ghost' is in the index"):
        wb.open(folder)


def test_the_hub_caches_links_work(tmp_path, folder):
    for number, path in enumerate(list(folder.iterdir())):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    assert dict(wb.open(folder).files) == FILES
    assert_holds(wb.open(folder / "model-00002-of-00003.safetensors"), small_model())


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no safetensors"),
        (["training_args.bin", "optimizer.pt", "rng_state.pth"], "no safetensors"),
        (["a.safetensors", "b.safetensors"], "2 models"),
    ],
)
def test_a_folder_without_one_clear_model(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(wb.FormatError, match=cause):
        wb.open(tmp_path)


def test_a_whole_file_wins_over_the_index_that_an_earlier_save_left(folder):
    for shard in folder.glob("model-*"):
        shard.unlink()
    wb.save(folder / "model.safetensors", small_model())
    assert_holds(wb.open(folder), small_model())
    with pytest.raises(wb.FormatError, match=r"earlier save.*whole in model\.safetensors"):
        wb.open(folder / "model.safetensors.index.json")


def test_the_config_may_name_the_weights(folder):
    (folder / "config.json").write_text('{"transformers_weights": "other.safetensors"}')
    with pytest.raises(wb.FormatError, match="transformers_weights is 'other"):
        wb.open(folder)
    wb.save(folder / "other.safetensors", {"w": small_model()["layer.0.bias"]})
    assert list(wb.open(folder)) == ["w"]
