"""What the first release stored still opens. The warehouse beside this file is never made again."""

import lzma
from pathlib import Path

from reliax.jobs.explain import explain
from reliax.jobs.verify.stored import verify
from tests.lender import Lender, day, query

SETTINGS = {
    "decisions": {"segment": "region", "decision": "decision", "model_version": "version"},
    "features": {"special": {"age": [99]}},
    "audit": ["booked"],
    "policy": {"mode": "gate", "queue_order": "criticality", "per_group": "region", "coverage": 0.9},
}


def test_it_verifies_replays_and_takes_a_new_day(tmp_path):
    packed = Path(__file__).with_name("first_release.sqlite.xz").read_bytes()
    (tmp_path / "warehouse.db").write_bytes(lzma.decompress(packed))
    lender = Lender(tmp_path, seed=1, **SETTINGS)

    assert verify(lender.monitor, replay=True).findings == []
    assert query("SELECT batch, count(*) FROM evidence GROUP BY 1") == [(1, 39), (3, 40)]
    assert explain(lender.monitor, "20250601-00005")[0].lines["Inputs"] == "Erased."

    lender.live(day(2), 40)
    assert lender.status().bundles[0].decisions_tested == 119
    assert verify(lender.monitor, replay=True).findings == []
