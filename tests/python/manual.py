"""Running the examples of the README and docs/. A page's examples share one folder."""

import re
import shlex
from pathlib import Path

from language_models import Q, llama
from peft_folders import adapter, pair
from weightbox.cli import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
PAGES_WITH_PEERS = [
    "README.md",
    *(f"docs/{name}.md" for name in ("hub", "lua", "notebooks", "training")),
]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


def examples(page):
    """Each block's language and code, after blank lines so that an error gives the page's line."""
    text = (ROOT / page).read_text()
    return [
        (block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2])
        for block in FENCE.finditer(text)
        if block[1] != "text"
    ]


def _make_inputs():
    """What the manual takes the reader to have."""
    llama("my-model", width=256, inner=256)
    factors, _ = pair(Q.removesuffix(".weight"), 256, 256)
    adapter(Path(), factors, target_modules=["q_proj"]).rename("my-adapter")


def _run_commands(script):
    """In this process, which is quicker. What follows a pipe is not ours, and is left out."""
    for line in filter(None, script.splitlines()):
        program, *words = shlex.split(line.partition(" | ")[0], comments=True)
        assert program == "weightbox" and main(words) == 0, line


def run_examples(page, lua=None):
    """Runs them in order, in the current folder. Python's share their names, as do Lua's."""
    _make_inputs()
    names, chunks = {"__name__": "__main__"}, []
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, ROOT / page, "exec"), names)
        elif language == "sh":
            _run_commands(code)
        else:
            assert language == "lua" and lua, f"{page}: nothing here runs a block of {language!r}"
            chunks.append(code)
    if chunks:
        lua("".join(chunks))
