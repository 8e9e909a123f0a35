"""The pages whose examples need Lua, the Hub, Dask or the Trainer."""

import pytest

from manual import PAGES_WITH_PEERS, run_examples
from programs import lua


@pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore:.*pin_memory")
@pytest.mark.parametrize("page", PAGES_WITH_PEERS)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, lua)
