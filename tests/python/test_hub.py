"""Which files an hf:// path fetches, from a stand-in for huggingface_hub."""

import json
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest

import calibrations
import weightbox as wb
from language_models import llama
from models import assert_holds, small_model, weights
from pytorch_builder import checkpoint


class FakeHub:
    utils = SimpleNamespace(are_progress_bars_disabled=lambda: True)

    def __init__(self, root):
        self.remote, self.snapshot = root / "remote", root / "snapshots" / "c0ffee"
        self.remote.mkdir()
        self.revisions, self.failure = [], None

    def fetched(self):
        return self._listing(self.snapshot)

    def _listing(self, root):
        return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())

    def list_repo_files(self, repository, revision, repo_type):
        assert repository == "org/name"
        if self.failure:
            raise self.failure
        return self._listing(self.remote)

    def snapshot_download(
        self, repository, revision, repo_type, allow_patterns, local_files_only=False
    ):
        if not local_files_only:
            self.revisions.append(revision)
        for name in self._listing(self.remote):
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                (self.snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.remote / name, self.snapshot / name)
        return str(self.snapshot.resolve(strict=True))


@pytest.fixture
def fake(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", fake)
    return fake


@pytest.mark.parametrize("folder", ["", "unet"])
@pytest.mark.parametrize("max_shard_size", [None, 7000])
def test_a_repository_gives_its_weights_and_side_files_alone(fake, folder, max_shard_size):
    names = ["config.json", "tokenizer.json", "modules.json", "1_Pooling/config.json"]
    files = dict.fromkeys([*names, "additional_chat_templates/[tools].jinja"], b"{}")
    report = wb.save(
        fake.remote / folder, small_model(), files=files, max_shard_size=max_shard_size
    )
    for name in ("README.md", "pytorch_model.bin", "consolidated.safetensors", "m.gguf", "x.json"):
        (fake.remote / folder / name).write_text("not needed")
    model = wb.open(f"hf://org/name/{folder}")
    assert_holds(model, small_model())
    assert dict(model.files) == files
    assert fake.fetched() == sorted(str(Path(p).relative_to(fake.remote)) for p in report.paths)


@pytest.mark.parametrize("format", ["gguf", "hk", "safetensors"])
def test_a_shard_brings_its_set(fake, format):
    wb.save(fake.remote / f"other.{format}", small_model(), max_shard_size=7000)
    wb.save(fake.remote / f"m.{format}", small_model(), max_shard_size=7000)
    shards = sorted(path.name for path in fake.remote.glob("m-*"))
    assert len(shards) > 1
    assert_holds(wb.open(f"hf://org/name/{shards[-1]}"), small_model())
    assert fake.fetched() == shards


@pytest.mark.parametrize(
    ("written", "meant"), [("v1.0", "v1.0"), ("refs/pr/3", "refs/pr/3"), ("a%2Fb", "a/b")]
)
def test_all_files_come_from_one_commit_of_the_revision(fake, written, meant):
    wb.save(fake.remote / "m.gguf", small_model(), max_shard_size=7000)
    wb.open(f"hf://org/name@{written}")
    assert fake.revisions == [meant]


def test_the_config_decides_which_weights_are_fetched(fake):
    wb.save(fake.remote / "other.safetensors", small_model())
    (fake.remote / "model.safetensors").write_text("not needed")
    (fake.remote / "config.json").write_text('{"transformers_weights": "other.safetensors"}')
    assert_holds(wb.open("hf://org/name"), small_model())
    assert fake.fetched() == ["config.json", "other.safetensors"]


@pytest.mark.parametrize(
    ("file", "ends", "config"),
    [
        ("adapter_model", ("lora_A.weight", "lora_B.weight"), {"r": 2, "lora_alpha": 6}),
        ("adapters", ("lora_a", "lora_b"), {"lora_parameters": {"scale": 3}}),
    ],
)
def test_an_adapter_comes_with_its_config(fake, file, ends, config):
    wb.save(fake.remote / f"{file}.safetensors", {f"up.{end}": weights(2, 2) for end in ends})
    (fake.remote / "adapter_config.json").write_text(json.dumps(config))
    assert wb.Adapter("hf://org/name").targets["up.weight"].scale == 3


def test_a_pytorch_checkpoint_comes_with_its_config(fake):
    (fake.remote / "pytorch_model.bin").write_bytes(checkpoint(small_model()))
    for name in ("config.json", "training_args.bin"):
        (fake.remote / name).write_text("{}")
    assert_holds(wb.open("hf://org/name"), small_model())
    assert fake.fetched() == ["config.json", "pytorch_model.bin"]


def test_every_source_may_be_on_the_hub(fake, tmp_path):
    wb.save(fake.remote / "m.hk", small_model())
    url = "hf://org/name/m.hk"
    wb.convert(url, tmp_path / "copy.gguf")
    assert wb.verify(url) and wb.verify(tmp_path / "copy.gguf", source=url)
    assert wb.diff(Path(url), tmp_path / "copy.gguf").equal
    assert wb.Lineage(url).log() == []


@pytest.mark.parametrize(
    ("files", "url", "error", "message"),
    [
        (["a.gguf", "b.gguf"], "hf://org/name", wb.FormatError, r"2 models.*a\.gguf, b\.gguf"),
        (["optimizer.pt"], "hf://org/name", FileNotFoundError, "no weights"),
        (["a.gguf"], "hf://org/name/b.gguf", FileNotFoundError, r"repository has a\.gguf"),
        ([], "hf://name", ValueError, "hf://org/name"),
    ],
)
def test_a_refusal_comes_before_any_download(fake, files, url, error, message):
    for name in files:
        (fake.remote / name).touch()
    with pytest.raises(error, match=message):
        wb.open(url)
    assert not fake.revisions


def test_the_cache_serves_while_the_hub_is_away_but_not_when_it_refuses(fake):
    wb.save(fake.remote, small_model())
    fake.failure = away = RuntimeError("no route")
    with pytest.raises(ConnectionError, match=r"not in the cache.*no route"):
        wb.open("hf://org/name")
    fake.failure = None
    wb.open("hf://org/name")
    shutil.rmtree(fake.remote)
    fake.failure = away
    assert_holds(wb.open("hf://org/name"), small_model())
    away.response = SimpleNamespace(status_code=404)
    with pytest.raises(FileNotFoundError, match="no such model"):
        wb.open("hf://org/name")


@pytest.mark.parametrize(
    ("path", "hinted"), [("org/name-1.5B", True), ("org/m.gguf", False), ("./name", False)]
)
def test_a_bare_name_gets_a_hint_and_no_download(tmp_path, monkeypatch, path, hinted):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError) as caught:
        wb.open(path)
    assert (f"hf://{path}" in str(caught.value)) == hinted


def test_an_importance_matrix_may_be_on_the_hub(fake, tmp_path):
    source = llama(tmp_path / "model")
    path = fake.remote / "imatrix.dat"
    calibrations.save_dat(path, calibrations.inputs_of(wb.open(source)))
    (fake.remote / "model.gguf").write_bytes(b"not wanted")
    for name, imatrix in (("local", path), ("remote", "hf://org/name/imatrix.dat")):
        wb.convert(source, tmp_path / f"{name}.gguf", mix="q4_0", imatrix=imatrix)
    assert wb.diff(tmp_path / "local.gguf", tmp_path / "remote.gguf").equal
    assert fake.fetched() == ["imatrix.dat"]
