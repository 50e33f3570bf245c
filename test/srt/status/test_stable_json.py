"""`status --json` still has all that it had at 2ed1644."""

import json
from pathlib import Path

from sglang_guards import cli

EARLIER = json.loads((Path(__file__).parent / "data/status-2ed1644.json").read_text())


def types(fields):
    return {name: type(value) for name, value in fields.items()}


def test_fields_types_and_patch_names_stay(capsys, monkeypatch):
    monkeypatch.delenv("SGLANG_GUARDS_DISABLE", raising=False)
    assert cli.main(["status", "--sglang", EARLIER["sglang"]["version"], "--json"]) == 0
    now = json.loads(capsys.readouterr().out)
    assert types(now).items() >= types(EARLIER).items()
    assert types(now["sglang"]).items() >= types(EARLIER["sglang"]).items()
    patches = {patch["name"]: patch for patch in now["patches"]}
    for earlier in EARLIER["patches"]:
        patch = patches[earlier["name"]]
        # A patch may have gained a public report since.
        assert (
            types(patch).items() >= types(earlier | {"report": earlier["report"] or patch["report"]}).items()
        )
        assert (patch["group"], patch["state"]) == (earlier["group"], earlier["state"])
