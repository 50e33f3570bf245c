"""SGLang loads no plugins in its encoder workers."""

import json

RELEASE = "0.5.21"


def test_a_spawned_encoder_worker_is_patched(root, drive, tiny_server, settings, expected):
    carried, log = drive(root, "encoder", json.dumps(tiny_server), **settings)
    assert carried == expected["patches"]
    assert log.count("sglang-guards:") == 1
