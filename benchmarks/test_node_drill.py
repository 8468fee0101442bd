"""The full kill drill. tests/services/test_node.py runs a small one."""

from ratchet_trt.convert import random_checkpoint, write_model
from support.drill import drill
from support.hospital import Hospital
from support.models import TINY


def test_200_studies_with_10_kills_and_an_outage(tmp_path, show):
    write_model(random_checkpoint(TINY), tmp_path / "tiny.ratchet")
    with Hospital(tmp_path, tmp_path / "tiny.ratchet") as hospital:
        counts = drill(hospital, studies=200, kills=10, quiet=3, pair_every=4)
    show(", ".join(f"{count} {name}" for name, count in counts.items()))
