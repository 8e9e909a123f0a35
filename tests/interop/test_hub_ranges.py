"""download=False through huggingface_hub itself: on a loopback server, and on real models."""

import filecmp
import multiprocessing
import pickle
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from huggingface_hub.hf_api import api
from huggingface_hub.utils import _http

import weightbox as wb
from hub_server import Hub
from models import assert_holds, small_model, weights
from pytorch_builder import checkpoint
from weightbox.cli import main

URL = "hf://org/name"
ARRAY = weights(512, 256)


@pytest.fixture
def hooks(monkeypatch, tmp_path):
    """Those of every HTTP client that huggingface_hub makes. Its cache starts empty."""
    added = SimpleNamespace(request=[], response=[])

    def client():
        made = _http.default_client_factory()
        made.event_hooks["request"].append(lambda x: [hook(x) for hook in added.request])
        made.event_hooks["response"].append(lambda x: [hook(x) for hook in added.response])
        return made

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    huggingface_hub.set_client_factory(client)
    yield added
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.fixture
def hub(monkeypatch, tmp_path, hooks):
    def stay_here(request):
        assert str(request.url).startswith((f"{hub.front.url}/", f"{hub.storage.url}/"))

    hub = Hub()
    hooks.request.append(stay_here)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.front.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.front.url)
    monkeypatch.setattr(api, "endpoint", hub.front.url)
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "hf_madeup")
    hub.commit(folder(tmp_path, ARRAY))
    yield hub
    hub.close()


def folder(tmp_path, array):
    wb.save(tmp_path / "m.safetensors", {"w": array})
    stored = (tmp_path / "m.safetensors").read_bytes()
    return {"model.safetensors": stored, "config.json": b"{}", "vocab.txt": b"word"}


def test_the_token_goes_to_the_hub_and_not_where_it_redirects(hub):
    assert_holds(wb.open(URL, download=False), {"w": ARRAY})
    assert set(hub.front.tokens) == {"Bearer hf_madeup"} and set(hub.storage.tokens) == {None}


def test_a_model_and_its_pickles_stay_with_their_commit(hub, tmp_path):
    model = wb.open("https://huggingface.co/org/name/tree/main", download=False)
    assert model.path == f"{URL}@{hub.head}"
    hub.commit(folder(tmp_path, -ARRAY))
    assert_holds(model, {"w": ARRAY})
    assert_holds(pickle.loads(pickle.dumps(model)), {"w": ARRAY})
    assert_holds(wb.open(URL, download=False), {"w": -ARRAY})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_read_for_themselves(hub):
    tensor = wb.open(URL, download=False)["w"]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(np.asarray, (tensor,)).get(60), ARRAY)
    assert np.array_equal(tensor, ARRAY)


def other_range(headers, text):
    return headers | {"Content-Range": text}


FAULTS = {
    "ignores.*download=True": lambda s, h, body: (200, {}, body),
    "ignores requests": lambda s, h, body: (s, h | {"Content-Encoding": "gzip"}, body),
    "cut short.*ended early": lambda s, h, body: (s, h, body[:10]),
    "cut short 6 times, with 60 of": lambda s, h, b: (s, h | {"Content-Length": len(b)}, b[:10]),
    "more bytes": lambda s, h, body: (s, h, body + b"x"),
    "sent bytes 0 to 9 when": lambda s, h, body: (
        s,
        other_range(h, "bytes 0-9/" + h["Content-Range"].partition("/")[2]),
        body[:10],
    ),
    "changed.*ETag": lambda s, h, body: (s, h | {"ETag": '"second"'}, bytes(len(body))),
    "changed.*it has": lambda s, h, body: (s, other_range(h, h["Content-Range"] + "0"), body),
    "changed.*from commit": lambda s, h, body: (s, h | {"X-Repo-Commit": "f" * 40}, body),
    "changed or gone": lambda s, h, body: (416, {}, b""),
    "cannot be fetched.*503": lambda s, h, body: (503, {}, b""),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_reply_is_an_error_and_leaves_nothing_behind(hub, message, tmp_path):
    model = wb.open(URL, download=False)
    assert dict(model.files)
    honest, hub.tamper = hub.tamper, FAULTS[message]
    with pytest.raises(OSError, match=rf"model\.safetensors: .*{message}"):
        model["w"][300]
    with pytest.raises(OSError, match=message.partition(" 6")[0]):
        wb.convert(model, tmp_path / "out.hk")
    assert not (tmp_path / "out.hk").exists()
    hub.tamper = honest
    assert_holds(model, {"w": ARRAY})


def test_a_file_that_is_replaced_within_its_commit_is_noticed(hub, tmp_path):
    tensor = wb.open(URL, download=False)["w"]
    hub.commits[hub.head] = folder(tmp_path, -ARRAY)
    with pytest.raises(OSError, match="has changed"):
        tensor[300]


def test_a_busy_server_is_asked_again_and_a_broken_reply_is_resumed(hub):
    tensor = wb.open(URL, download=False)["w"]
    turns = [
        lambda s, h, body: (503, {}, b""),
        lambda s, h, body: (s, h | {"Content-Length": len(body)}, body[:1000]),
        lambda s, h, body: (429, {}, b""),
    ]
    hub.tamper = lambda *reply: turns.pop(0)(*reply) if turns else reply
    assert np.array_equal(tensor[300], ARRAY[300]) and not turns


def test_what_cannot_be_read_by_ranges_can_be_downloaded(hub, capsys):
    whole = hub.commits[hub.head]["model.safetensors"]
    hub.tamper = lambda s, h, body: (200, {}, whole if len(body) > 4 else body)
    assert main(["inspect", URL]) == 1 and "--download" in capsys.readouterr().err
    assert main(["inspect", URL, "--download"]) == 0
    hub.tamper = lambda *reply: reply
    hub.commit({"pytorch_model.bin": checkpoint(small_model())})
    assert main(["inspect", URL]) == 1 and "--download" in capsys.readouterr().err
    assert_holds(wb.open(URL, download=True), small_model())


def test_a_gated_model_gets_the_login_advice_at_every_step(hub):
    model = wb.open(URL, download=False)
    hub.is_gated = True
    for step in (
        lambda: model["w"][300],
        lambda: model.files["vocab.txt"],
        lambda: wb.open(URL, download=False),
        lambda: wb.open(URL),
        lambda: wb.open(f"{URL}/model.safetensors"),
    ):
        with pytest.raises(PermissionError, match="hf auth login"):
            step()
    with pytest.raises(FileNotFoundError, match="hf auth login"):
        wb.open("hf://org/private", download=False)


def test_the_cache_spares_the_server_and_serves_offline(hub, monkeypatch):
    tensor = wb.open(URL, download=False)["w"]
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        hub.front.tokens.clear()
        with pytest.raises(ConnectionError, match="offline mode"):
            tensor[300]
        with pytest.raises(ConnectionError, match=r"not in the cache.*offline mode"):
            wb.open(URL, download=False)
        assert not hub.front.tokens
    wb.open(URL)
    hub.storage.tokens.clear()
    assert_holds(wb.open(URL, download=False), {"w": ARRAY})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_holds(wb.open(URL, download=False), {"w": ARRAY})
    assert not hub.storage.tokens


# ---- Real models --------------------------------------------------------------------------------


def moved(replies):
    """Headers and bodies, since the last call."""
    total = sum(
        reply.num_bytes_downloaded + sum(len(name + value) for name, value in reply.headers.raw)
        for reply in replies
    )
    replies.clear()
    return total


def test_a_glance_at_a_large_model_and_eight_rows_move_under_a_megabyte_each(hooks, capsys):
    url, replies = "hf://HuggingFaceTB/SmolLM2-1.7B-Instruct", []
    hooks.response.append(replies.append)
    assert main(["inspect", url]) == 0
    assert "model.layers.23.mlp.up_proj.weight" in capsys.readouterr().out
    glance = moved(replies)
    model = wb.open(url, download=False)
    assert "tokenizer.json" in model._repr_html_()
    card = moved(replies)
    numbers = [0, 7001, 14002, 21003, 28004, 35005, 42006, 49151]
    rows = model["model.embed_tokens.weight"][numbers]
    more = moved(replies)
    print(f"inspect {glance}, card {card}, rows {more}")
    assert 20_000 < glance < 1e6 and card < 1e6 and rows.nbytes < more < 1e6
    path = f"{url.removeprefix('hf://')}/model.safetensors"
    with huggingface_hub.HfFileSystem().open(path, "rb", block_size=4096) as file:
        start = 8 + model.header["header_size"]
        for number, row in zip(numbers, rows, strict=True):  # the embedding comes first
            file.seek(start + number * row.nbytes)
            assert file.read(row.nbytes) == row.tobytes()


def test_a_streamed_conversion_gives_the_bytes_of_a_local_one(tmp_path, request):
    url = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
    local = wb.convert(url, tmp_path / "local.gguf", "q8_0")
    hooks, replies = request.getfixturevalue("hooks"), []
    hooks.response.append(replies.append)
    wb.convert(url, tmp_path / "streamed.gguf", "q8_0", download=False)
    assert filecmp.cmp(tmp_path / "local.gguf", tmp_path / "streamed.gguf", shallow=False)
    assert not (tmp_path / "cache").exists()
    stored, count = sum(tensor.source_nbytes for tensor in local.tensors), len(replies)
    print(count, stored, total := moved(replies))
    assert stored < total < 1.3 * stored and count < 300
