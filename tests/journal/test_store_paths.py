"""A store's folder may have any name that the file system allows."""

import asyncio
import os
import sys

import pytest

from flux import Flux
from flux.journal.records import now_ms
from flux.journal.stores.sqlite import SQLiteStore


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_store_whose_path_is_not_utf8_is_pruned(tmp_path):
    store = SQLiteStore(tmp_path / os.fsdecode(b"caf\xe9"))
    asyncio.run(Flux(tmp_path, store=store).run_flow("flow f\n  return 1\n"))
    store.prune(now_ms())
    assert store.runs() == []
    store.close()
