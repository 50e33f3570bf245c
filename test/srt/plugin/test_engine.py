"""`Engine()` leaves its ranks patched, as they themselves report."""

import json

RELEASE = "1.0.1"


def test_engine(root, drive, tiny_server, settings, expected):
    carried, log = drive(root, "engine", json.dumps(tiny_server), **settings)
    assert carried == [expected]
    assert log.count("sglang-guards:") == 1
