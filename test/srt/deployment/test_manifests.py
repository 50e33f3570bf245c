"""Compose files and Kubernetes resources."""

import json
import re

import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.deployment import images

PAIR = """
    kind: Deployment
    metadata: {name: first}
    spec:
      replicas: 3
      template:
        spec:
          containers:
            - image: lmsysorg/sglang:v1.0.1
              env: [{name: RANKS, value: "2"}, {name: SGLANG_A, value: $(RANKS)$$(RANKS)}]
              command: [python3, -m, sglang.launch_server]
              args: [--tp, $(RANKS), --disaggregation-mode, prefill]
            - {name: proxy, image: nginx}
    ---
    kind: Pod
    metadata: {name: second}
    spec:
      containers:
        - image: lmsysorg/sglang:v1.0.1
          command: [bash, -c]
          args:
            - >-
              ulimit -n 65536 && exec python3 -m sglang.launch_server --tp 2 --attn-dp-size 2
              --disaggregation-mode decode
"""


@pytest.mark.parametrize(
    "saved",
    [str, lambda text: "\ufeff" + text.lstrip("\n").replace("\n", "\r\n"), lambda text: f"```yaml{text}```"],
)
def test_a_prefill_and_a_decode_server(tmp_path, listed, saved):
    (tmp_path / "pair").write_bytes(saved(PAIR.replace("\n    ", "\n")).encode())
    first, second = listed("--from", "pair", "--", "SGLANG_B=1", "--model-path", "m")
    assert first["args"] == ["--tp", "2", "--disaggregation-mode", "prefill", "--model-path", "m"]
    assert second["args"][:4] == ["--tp", "2", "--attn-dp-size", "2"]
    assert [(each["role"], each["release"]) for each in (first, second)] == [
        ("prefill", "1.0.1"),
        ("decode", "1.0.1"),
    ]
    assert second["environment"] == {"SGLANG_B": "1"} and not second["corrections"]


def test_kubernetes_expands_its_own_variables(read):
    assert read(PAIR, "pair.yaml")[0].environment == {"RANKS": "2", "SGLANG_A": "2$(RANKS)"}


def test_a_leader_and_its_workers_are_one_server(read):
    text = """
        kind: LeaderWorkerSet
        spec:
          leaderWorkerTemplate:
            size: 4
            workerTemplate:
              spec:
                containers:
                  - command: [sglang, serve, --tp, "32", --nnodes, $(LWS_GROUP_SIZE),
                              --node-rank, $(LWS_WORKER_INDEX)]
            leaderTemplate:
              spec:
                containers:
                  - command: [sglang, serve, --tp, "32", --nnodes, $(LWS_GROUP_SIZE),
                              --node-rank, $(AT), --page-size, 64, --dist-init, "$(LWS_LEADER_ADDRESS):1"]
                    env:
                      - name: AT
                        valueFrom:
                          fieldRef: {fieldPath: "metadata.labels['leaderworkerset.sigs.k8s.io/worker-index']"}
    """
    (server,) = read(text, "set.yaml")
    assert server.args[2:6] == ["--nnodes", "4", "--node-rank", "0"] and server.nodes == 4
    assert server.unknown == {"--dist-init": "$(LWS_LEADER_ADDRESS)"}
    assert "differs in --page-size" in server.notes[0]


def test_dynamo(read, monkeypatch):
    text = """
        kind: DynamoGraphDeployment
        spec:
          envs: [{name: SGLANG_A, value: "1"}]
          services:
            Frontend:
              extraPodSpec: {mainContainer: {image: "sglang-runtime:${VERSION}"}}
            decode:
              multinode: {nodeCount: 2}
              envs: [{name: SGLANG_B, valueFrom: {secretKeyRef: {name: s, key: k}}}]
              extraPodSpec:
                mainContainer:
                  image: sglang-runtime:${VERSION}
                  command: [python3, -m, dynamo.sglang]
                  args: [--tp, "${CARDS}", --ep, "${NO_SUCH}", --disaggregation-mode, decode]
    """
    monkeypatch.setenv("VERSION", "1.0.1")
    monkeypatch.setenv("CARDS", "16")
    (server,) = read(text, "graph.yaml")
    assert (server.role, server.nodes, server.release, server.args[1]) == ("decode", 2, None, "16")
    assert server.unknown == {"--ep": "${NO_SUCH}", "SGLANG_B": "$(SGLANG_B)"}
    assert server.environment["SGLANG_A"] == "1" and server.source.endswith("service decode")


def test_a_script_and_settings_from_a_config_map_in_another_file(save, listed):
    maps = """
        kind: ConfigMap
        metadata: {name: all}
        data:
          TP: "8"
          env.sh: export SGLANG_A=1
          run.sh: |
            source /scripts/env.sh
            [ "${HOSTNAME##*-}" = 0 ] && ROLE=prefill || ROLE=decode
            sglang serve --tp $TP --disaggregation-mode $ROLE
    """
    pods = """
        kind: StatefulSet
        spec:
          serviceName: s
          replicas: 4
          template:
            spec:
              volumes: [{name: v, configMap: {name: all}}]
              containers:
                - command: [bash, /scripts/run.sh]
                  envFrom: [{configMapRef: {name: all}}]
                  volumeMounts: [{name: v, mountPath: /scripts}]
    """
    servers = listed("--from", save("pods.yaml", pods), "--from", save("maps.yaml", maps))
    found = [(each["role"], each["args"][1], each["environment"]["SGLANG_A"]) for each in servers]
    assert found == [("prefill", "8", "1"), ("decode", "8", "1")]


def test_compose(save, read, monkeypatch):
    monkeypatch.setenv("SGLANG_PASSED_ON", "1")
    save(".env", "TAG=v0.5.22\nTP='4'\n")
    save("more.env", "SGLANG_FILE=1\nSGLANG_A=0\n")
    save("compose.override.yaml", "services: {second: {environment: [SGLANG_B=on]}}")
    save("start.sh", 'sglang serve --ep "$1"')
    text = """
        x-server: &server
          image: lmsysorg/sglang:${TAG}
          entrypoint: python3 -m sglang.launch_server
          env_file: more.env
          environment:
            SGLANG_A: 0.80
            SGLANG_PASSED_ON:
        services:
          first:
            <<: *server
            command:
              --tp ${TP:-2} --ep ${NO_SUCH:-${TP}} --x '{"a":"$$b"}'
              --port ${NO_PORT}
          second:
            extends: first
            entrypoint: [bash, /start.sh]
            command: ["2"]
            volumes: [./start.sh:/start.sh:ro]
          router:
            command: python3 -m sglang_router.launch_router
    """
    first, second = read(text, "compose.yaml")
    assert first.args == ["--tp", "4", "--ep", "4", "--x", '{"a":"$b"}', "--port"]
    assert first.environment == {"SGLANG_FILE": "1", "SGLANG_A": "0.80", "SGLANG_PASSED_ON": "1"}
    assert (first.release, first.lacking) == ("0.5.22", {"--port": ["NO_PORT"]})
    assert (second.args, second.environment["SGLANG_B"]) == (["--ep", "2"], "on")


DOUBLING = "".join(f"{{name: A, value: $(A)$(A){n}}}, " for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "kind: Pod\n{{- if .Values.on }}\nspec: {}\n{{- end }}",
            "a template that was not rendered (line 2)",
        ),
        ("kind: Pod\nspec: {containers: [{command: [sglang, serve, '{{ .Values.tp }}']}]}", "not rendered"),
        ("kind: Service\nspec: {}", "starts no SGLang server"),
        ("tp-size: 2", "starts no SGLang server"),
        ("", "starts no SGLang server"),
        ("kind: Pod\nkey: hunter2: x", "line 2: mapping values are not allowed"),
        ("kind: Pod\nspec: {containers: [{command: sglang serve}]}", "Expected `array`"),
        ("kind: Pod\nspec: &a [*a]", "an alias refers to itself"),
        ("kind: Pod\nspec: " + "[" * 3000, "nested too deeply"),
        (f"kind: Pod\nspec: {{containers: [{{env: [{DOUBLING}]}}]}}", "a value grows to over"),
        ("services: {a: {command: 'sglang serve ${NO_SUCH:?set it}'}}", "NO_SUCH is not set: set it"),
        ("services: {a: {extends: a}}", "extends itself"),
        (
            "services: {a: {command: [bash, -c, 'sglang serve\n\n --tp 2']}}",
            "bash takes --tp for a new command",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_what_is_refused(read, text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)) as refusal:
        read(text, "bad.yaml")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("image", "release"),
    [
        ("docker.io/lmsysorg/sglang:v0.5.21.post1-cu130-amd64", "0.5.21.post1"),
        ("mirror:5000/sglang:1.0.1", "1.0.1"),
        ("/images/lmsysorg+sglang+v0.5.22.sqsh", "0.5.22"),
        ("lmsysorg/sglang:latest", None),
        ("nvcr.io/nvidia/sglang:25.10-py3", None),
        ("nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.0.1", None),
    ],
)
def test_the_release_in_an_image(image, release):
    assert images.release(image) == release


@pytest.mark.parametrize(
    ("text", "words", "is_corrected"),
    [
        # As `docker compose config` gives them.
        (r"""--x "a\b \"c\"" 'f\g' h\ i "" {"a":1}""", ["--x", 'ab "c"', "f\\g", "h i", "", "{a:1}"], False),
        ("--tp 2 2> log && echo", ["--tp", "2"], False),
        ("--tp 2; echo", ["--tp", "2"], False),
        ("\\\n --tp 2 \\ --ep 2", ["--tp", "2", "--ep", "2"], True),
    ],
)
def test_compose_splits_a_command_in_its_own_way(read, text, words, is_corrected):
    (server,) = read(json.dumps({"services": {"a": {"command": f"sglang serve {text}"}}}), "compose.json")
    assert (server.args, bool(server.corrections)) == (words, is_corrected)


def test_a_variable_that_doubles_itself_in_an_env_file(save, read):
    save(".env", "A=x\n" + "A=$A$A\n" * 60)
    with pytest.raises(BadInput, match="grows to over"):
        read("services: {a: {command: sglang serve}}", "compose.yaml")
