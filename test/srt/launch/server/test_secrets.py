"""Which values of a command and its environment are never shown."""

import pytest
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options
from sglang_guards.launch.server.secrets import secrets_in


@pytest.mark.parametrize(
    "typed",
    [
        *(f"{flag} hunter2" for flag in ("--api-key", "--api_key", "--apikey", "--api-kye", "--API-KEY")),
        *(f"{flag} hunter2" for flag in ("--api", "-api-key", "api-key", "--admin_api_key", "--admin")),
        *("--api_key=hunter2", "--api-key = hunter2", "--api-key:hunter2", "--api-key 'hunter2"),
        """--extra-config '{"secret_key": "hunter2", "bucket": "models"}'""",
        "HF_TOKEN=hunter2 sglang serve",
    ],
)
def test_a_key_is_found_however_its_flag_is_typed(typed):
    assert secrets_in([f"{typed} --tp 2 --max-total-tokens 65536 --model-path /my/model"], {}) == {"hunter2"}


def test_keys_in_the_environment_and_in_a_config_file(tmp_path):
    (file := tmp_path / "serve.yaml").write_text("api_key: 'from file'\nmodel-path: /my/model\n[")
    environment = {"HF_TOKEN": "hf_abc", "PROXY": "http://me:word@proxy", "USE_AUTH": "1", "HOME": "/home/me"}
    assert secrets_in(["--config", str(file)], environment) == {"from file", "hf_abc", "me:word", "word"}


def test_a_mistyped_key_does_not_reach_an_sglang_that_may_know_the_flag(switching, tmp_path):
    (work := tmp_path / "work").mkdir()
    made = planner.make(Options(sglang="1.0.1", serve_args=[*switching, "--api_kye", "hunter2"]), work)
    assert "hunter2" not in str([made.args.words(), made.args.notes, made.corrected])
