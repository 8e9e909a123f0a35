"""Histories with many branches and references."""

import random

import numpy as np

import weightbox as wb
from histories import generations, new_history
from models import weights
from weightbox.operations import Add, Delta, Remove, SetMetadata


def test_verify_gives_each_branch_its_own_parent(tmp_path):
    """Siblings add, reshape and remove the same names, so a step fails on any state but its own."""
    lineage = new_history(tmp_path / "m.hk", {"w": weights(1)})
    chance = random.Random(0)
    sizes = {0: {"w": 1}}
    for step in range(1, 60):
        parent = chance.choice(list(sizes))
        own = dict(sizes[parent])
        operations = [Add(name, weights(size)) for name, size in own.items()]
        name = chance.choice("uvw")
        if name in own and len(own) > 1 and chance.random() < 0.4:
            operations.append(Remove(name))
            del own[name]
        else:
            own[name] = chance.randint(1, 3)
            operations.append(Delta(name, weights(own[name], seed=step)))
        operations.append(SetMetadata("step", step))
        sizes[lineage.append(operations, "delta_patch", on=parent).generation] = own
    assert lineage.verify().problems == []


def test_many_records_are_dropped_by_number_name_id_and_record(tmp_path):
    lineage = new_history(tmp_path / "m.hk")
    records = [lineage.append_record("code_eval", np.int32(i), name=f"r{i}") for i in range(41)]
    ways = (lambda r: r.generation, lambda r: r.name, lambda r: r.id[:8], lambda r: r)
    lineage.drop(*(ways[i % 4](record) for i, record in enumerate(records[1:])))
    assert generations(lineage) == [1] and wb.verify(lineage.path)
