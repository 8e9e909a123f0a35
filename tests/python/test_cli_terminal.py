"""The command line in terminals and pipes, and with names that try to drive them."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios

import pytest

import weightbox as wb
from models import small_model, weights
from weightbox.cli import main

PROGRAM = (sys.executable, "-m", "weightbox")
HOSTILE = "<b>[bold red]x[/]\x1b[2J\x1b]0;t\x07\x9b\r\n\u202e:smile:%s{0}"
SHOWN = r"<b>[bold red]x[/]\x1b[2J\x1b]0;t\x07\x9b\r\n\u202e:smile:%s{0}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.save("m.hk", small_model(), {"title": "small"})


def in_terminal(*words, columns=80):
    """What the program writes to a terminal, less its colours."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    names = ("COLUMNS", "NO_COLOR")
    env = {k: v for k, v in os.environ.items() if k not in names} | {"TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*PROGRAM, *words], env=env, **streams), open(ours, "rb", 0) as screen:
        os.close(theirs)
        data = b""
        try:
            while chunk := screen.read(1 << 16):
                data += chunk
        except OSError:  # how Linux says that the other side has closed
            pass
    return re.sub(r"\x1b\[[0-9;]*m", "", data.decode()).replace("\r\n", "\n")


@pytest.fixture
def hostile():
    path = f"{HOSTILE.replace('/', '')}.hk"
    wb.save(path, {HOSTILE: weights(6, 512)}, {HOSTILE: "v", "key": HOSTILE})
    wb.Lineage(path).append_lora(
        {HOSTILE: (weights(2, 512), weights(6, 2))}, name=HOSTILE, metrics={HOSTILE: 1}
    )
    return path


def assert_only_text(output):
    assert SHOWN in " ".join(output.split())
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("words", "status"),
    [
        *(([name], 0) for name in ("inspect", "stats", "diff", "meta", "log")),
        (["show", "1"], 0),
        (["rollback", "base"], 0),
        (["merge", "o.hk", "--dry-run", "--encoding", f"{HOSTILE}x=f16"], 0),
        (["meta", HOSTILE, HOSTILE], 0),
        (["meta", f"{HOSTILE}x"], 1),
        (["inspect", HOSTILE], 2),
    ],
)
def test_names_show_as_text(capsys, hostile, words, status):
    line = [words[0], hostile, *words[1:]]
    assert main(line) == status
    assert_only_text("".join(capsys.readouterr()))
    assert main([*line, "--json"]) == status
    assert capsys.readouterr().out[:-1].isprintable()


@pytest.mark.parametrize("words", [["inspect"], ["log"], ["show", "1"], ["meta", f"{HOSTILE}x"]])
def test_names_show_as_text_in_a_terminal(hostile, words):
    assert_only_text(in_terminal(words[0], hostile, *words[1:], columns=200))


def test_a_table_fits_a_terminal_and_cuts_no_name():
    names = ["short", "模型.权重", "model.language_model.layers.10.self_attn.q_proj.weight"]
    wb.save("s.hk", {name: weights(4, 4) for name in names})
    output = in_terminal("stats", "s.hk", columns=60)
    assert set(names) <= set(output.split())
    ends = {len(line) + 4 * ("模" in line) for line in output.splitlines() if "%" in line}
    assert ends == {60}
    assert "file name" in " ".join(in_terminal("meta", "m.hk", "title", "--output", "-").split())


def test_a_closed_pipe_ends_quietly_and_keeps_the_status(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # a buffer is flushed again on exit
    for words, status in ((["inspect", "m.hk"], 0), (["verify", __file__], 1)):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*PROGRAM, *words], stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (done.returncode, done.stderr) == (status, b"")


def test_ctrl_c_ends_quietly():
    os.mkfifo("slow")
    words = [*PROGRAM, "append", "m.hk", "slow", "--record", "code_eval"]

    def listen():  # a shell's background jobs start out ignoring it
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(words, stderr=subprocess.PIPE, preexec_fn=listen) as child:
        with open("slow", "wb"):  # returns once the child is reading
            child.send_signal(signal.SIGINT)
        assert (child.stderr.read(), child.wait()) == (b"", 130)
    assert wb.Lineage("m.hk").log() == []


def test_a_pipe_needs_neither_rich_nor_unicode():
    wb.Lineage("m.hk").append_record("code_eval", b"x", name="é")
    script = (
        "import sys, weightbox.cli as c; c.main(['log', 'm.hk']); c.main(['stats', 'm.hk']);"
        "sys.exit(len({'rich', 'tqdm', 'torch'} & set(sys.modules)))"
    )
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True)
    assert rb"\xe9" in done.stdout
    assert rb"\u25" not in done.stdout
