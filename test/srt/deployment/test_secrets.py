"""Which values of a command and its environment are never shown."""

import pytest
from sglang_guards.common import releases
from sglang_guards.deployment import secrets, typed_command
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options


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
    assert secrets.in_words([f"{typed} --tp 2 --max-total-tokens 65536 --model-path /my/model"], {}) == {
        "hunter2"
    }


def test_keys_in_the_environment_and_in_a_config_file(save):
    save("serve.yaml", "api_key: 'from file'\nmodel-path: /my/model\n[")
    (server,) = typed_command.from_words(
        ["ODD_NAME=a1b2c3d4", "MODEL=org/v3-big", "org/v3-big", "--config", "serve.yaml"]
    )
    assert secrets.of_server(server, None) == {"from file", "a1b2c3d4"}
    inherited = {"HF_TOKEN": "hf_abc", "PROXY": "http://me:word@proxy", "USE_AUTH": "1", "HOME": "/home/me"}
    assert secrets.in_words([], inherited) == {"hf_abc", "me:word", "word"}
    assert secrets.of_inherited(inherited | {"ODD": "a1" * 8}, [server]) == {"a1" * 8}


def test_only_settings_that_are_known_to_be_public_are_shown(save, listed):
    public = {"SGLANG_ENABLE_JIT_DEEPGEMM": "0", "SGLANG_HOST_IP": "10.0.0.1", "NCCL_SOCKET_IFNAME": "eth0"}
    hidden = (
        "DB_PASS",
        "GITHUB_PAT",
        "HF_TOKEN_READ",
        "ODD",
        "SGLANG_MINE",
        "SGLANG_ADMIN_API_KEY",
        "NCCL_MINE",
    )
    text = "".join(
        f"export {name}={value}\n" for name, value in (public | dict.fromkeys(hidden, "private")).items()
    )
    text += """export PIN=1234 SGLANG_ZBAL_BOOTSTRAP_URL='https://host/a?sig=private2'
        sglang serve --api-key private3 --otlp-traces-endpoint 'http://me:private4@host?token=private5' \\
        --hicache-storage-backend-extra-config '{"odd": "private6", "size": 4}' \\
        --x 'Authorization: Bearer private7'"""
    (server,) = listed("--sglang", "1.0.1", "--from", save("serve.sh", text))
    assert "private" not in str(server) and '{"odd": "***", "size": 4}' in server["args"]
    assert server["environment"] == public | dict.fromkeys((*hidden, "PIN"), "***") | {
        "SGLANG_ZBAL_BOOTSTRAP_URL": "https://host/a?sig=***"
    }


def test_the_command_of_a_stored_report_is_masked_anew():
    stored = "check -- DB_PASS=a H='Bearer b c' SGLANG_HOST_IP=::1 sglang serve --x=http://h?t=d --tp=2"
    assert secrets.show_stored_command(stored, releases.locate("1.0.1")) == (
        "check -- DB_PASS='***' H='***' SGLANG_HOST_IP=::1 sglang serve --x=http://h?t=*** --tp=2"
    )


def test_a_mistyped_key_does_not_reach_an_sglang_that_may_know_the_flag(switching, tmp_path):
    (work := tmp_path / "work").mkdir()
    made = planner.make(Options(sglang="1.0.1", serve_args=[*switching, "--api_kye", "hunter2"]), work)
    assert "hunter2" not in str([made.args.words(), made.args.notes, made.corrected])
