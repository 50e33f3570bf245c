"""SGLang loads no plugins in its Ray actors, and they do not inherit the launcher's environment."""

import json

import pytest

RELEASE = "0.5.22"


@pytest.fixture(scope="module")
def seen(root, drive, tiny_server, settings):
    results, log = drive(root, "ray_engine", json.dumps(tiny_server), json.dumps(settings))
    return results | {"log": log}


def test_an_actor_carries_the_launchers_patches(seen, expected):
    assert seen["carried"] == [expected]
    assert seen["log"].count("switched off mhc-combine") == 1


def test_a_node_without_the_package_says_so_and_goes_on(seen):
    assert seen["lenient"]["printed"].count("install sglang-guards on every Ray node") == 1
    assert seen["lenient"]["raised"].startswith("TypeError") and "server_args" in seen["lenient"]["raised"]


def test_a_node_without_the_package_is_fatal_if_strict(seen):
    assert (
        "install sglang-guards on every Ray node (fatal, as SGLANG_GUARDS_STRICT" in seen["strict"]["raised"]
    )
