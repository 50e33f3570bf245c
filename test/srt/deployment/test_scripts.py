"""Scripts as operators write them."""

import re

import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.deployment import typed_command


def test_arrays_tests_and_exports(read):
    (server,) = read("""
        #!/usr/bin/env bash
        set -euo pipefail
        CARDS=${CARDS:-4}
        export SGLANG_A=${TOKENS:-"256"} SGLANG_GONE=1
        SGLANG_KEPT_TO_ITSELF=1
        unset SGLANG_GONE
        sizes=(--tp "$CARDS") EXTRA="--port=1 --moe-a2a-backend=deepep"
        if (( CARDS > 1 )); then sizes+=(--attn-dp-size $((CARDS / 2))); fi
        ulimit -n 65536
        cd /no/such && nohup python3 -m sglang.launch_server "${sizes[@]}" $EXTRA ${MORE:-} > log 2>&1 &
    """)
    assert server.args == ["--tp", "4", "--attn-dp-size", "2", "--port=1", "--moe-a2a-backend=deepep"]
    assert (server.environment, server.source) == ({"SGLANG_A": "256"}, "serve.sh:10")


@pytest.mark.parametrize(
    "text",
    [
        "/opt/venv/bin/python3.12 -u -m sglang.launch_server --tp 2",
        "PY=$(which python3); A='b c' $PY -m sglang.launch_server --tp 2",
        "$(conda info --base)/bin/python -m sglang.launch_server --tp 2",
        "sudo -E timeout 1h numactl --interleave all uv run sglang serve --tp 2 2>&1 | tee log",
        "CMD='sglang serve --tp 2'; echo $CMD; eval \"$CMD > log 2>&1 &\"",
        "bash -lc 'set -e; sglang serve \"$@\"' _ --tp 2",
        "tmux new -d -s a 'sglang serve --tp 2'",
        'ssh -o BatchMode=yes node1 "cd /srv; sglang serve --tp $((1 + 1))"',
        "ssh node1 bash -s <<E\nsglang serve --tp 2\nE",
        "start() { sglang serve --tp $1; }; export -f start; srun -N 2 bash -c 'start 2'",
        "cat > inner.sh <<E\nsglang serve --tp \\$1\nE\nchmod +x inner.sh; bash inner.sh 2",
        "pkill -f 'sglang serve'; pgrep -f sglang.launch_server && exit 1; sglang serve --tp 2",
        "set -e; main() { echo up; printf up; sglang serve --tp 2; }; main > log &",
        'main() { sglang serve --tp 2; }\n[[ ${BASH_SOURCE[0]} == "$0" ]] && main',
        "while true; do sglang serve --tp 2; done",
        "set -e\ntest -d /no/model\nif [[ ! -f /no/key ]]; then echo no; else sglang serve --tp 2; fi",
        "echo 'sglang serve --tp 2' | bash",
        'mkdir 2; sglang serve --tp "$_"',
        "set -u; ip() { until [ -f /no ]; do sleep 1; done; }; A=$(ip x); B=$(ip) /bin/sglang serve --tp 2",
        "docker volume create --name v; retry 3 docker run lmsysorg/sglang sglang serve --tp 2",
        "die() { exit 1; }; [[ -d /no/model ]] || die; [ -f /no/key ] || exit 1; sglang serve --tp 2",
        "for n in $(seq 0 3); do CUDA_VISIBLE_DEVICES=$n sglang serve --tp 2 & done; wait",
        "docker run -d --name s lmsysorg/sglang sleep infinity; docker exec -it s sglang serve --tp 2",
        "docker run --entrypoint=bash -itd --ipc host lmsysorg/sglang -c 'sglang serve --tp 2'",
    ],
)
def test_ways_to_start_one(commands, text):
    assert commands(text) == ["--tp 2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "sglang serve \\\n --tp 2 \\\n # --x \\\n --attn-dp-size 2",
            "line 4: bash takes --attn-dp-size for a",
        ),
        ("exec sglang serve --tp 2\n --attn-dp-size 2", "line 2: bash takes --attn-dp-size for a"),
        ("E='--ep 2'\nsglang serve --tp 2\n$E", "line 3: bash takes --ep"),
        ("docker run --rm\n lmsysorg/sglang sglang serve", "names no image"),
        ("sglang serve --tp 2\nif true; then", "syntax error"),
        ("set -u\nsglang serve --tp $NO_SUCH", "line 2 with status 1: NO_SUCH: unbound variable"),
        ("sglang serve --tp 2 &\n: ${DECODE_TP:?}\nsglang serve --tp $DECODE_TP", "DECODE_TP"),
        ("K=sk-0123456789; echo bad $K; exit 3\nsglang serve", "status 3: bad ***"),
        ("echo sglang serve; sglang serve --help", "starts no SGLang server"),
        ("sh -c 'sglang serve' --tp 2", "the flags after it reach no server"),
        ("[[ $ROLE = a ]] && sglang serve; :", "it uses ROLE, which nothing sets"),
        ("FROM a\nENV SGLANG_A=1\nCMD sglang serve", "is a Dockerfile"),
        ("bash /opt/start.sh", "/opt/start.sh starts is not seen"),
        ("sglang serve --tp {{ tp }}", "a template that was not rendered"),
    ],
)
def test_what_would_not_start_as_meant(read, text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        read(text)


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("sglang serve --dist-init-addr $(hostname -i):5000", {"--dist-init-addr": "$(hostname -i)"}),
        ("N=$(nvidia-smi -L | wc -l); sglang serve --tp $((N / 2))", {"--tp": "$(nvidia-smi -L | wc -l)"}),
        ("N=`nproc`; if (( N > 100 )); then E='--ep 2'; fi; sglang serve $E", {"--ep": "$(nproc)"}),
        (
            "case $(uname -m) in\n x86*) ;;\n aarch64) export SGLANG_A=1;; esac; sglang serve",
            {"SGLANG_A": "$(uname -m)"},
        ),
        ("G=$(card); [[ $G == *B200* ]] && E=--x; sglang serve $E", {"--x": "$(card)"}),
        ("nvidia-smi | grep -q H100 && E=--x; sglang serve $E", {"--x": "whether grep succeeds on line 1"}),
        ("probe; [ $? = 0 ] || E=--x; sglang serve $E", {"--x": "whether probe succeeds on line 1"}),
        (
            "export $(grep -v x .env | xargs); sglang serve",
            dict.fromkeys(["$(grep -v ... | xargs)"], "$(grep -v ... | xargs)"),
        ),
        (
            "sed -i s/2/4/ a.yaml; sglang serve --config a.yaml",
            {"--config": "what the script writes into it"},
        ),
        ("L=log-$(date +%s); command -v nvcc || exit 1; sglang serve --tp 2 > $L", {}),
    ],
)
def test_what_only_a_program_could_tell_is_named(read, text, unknown):
    (server,) = read(text)
    assert server.unknown == unknown and "sgunknown" not in str(server)


def test_servers_behind_a_wait_or_on_another_host(read):
    servers = read("""
        sglang serve --tp 2 --disaggregation-mode prefill &
        while [ "$(curl -s -w '%{http_code}' localhost)" != 200 ]; do sleep 1; done
        if [ "$(hostname)" = big ]; then
            sglang serve --tp 8 --disaggregation-mode decode
        else
            sglang serve --tp 4 --disaggregation-mode decode
        fi
    """)
    found = {(server.role, server.args[1]) for server in servers}
    assert found == {("prefill", "2"), ("decode", "8"), ("decode", "4")}


def test_files_that_it_reads(save, read):
    save("lib/env.sh", 'declare -A TP=([big]=8)\nsource "$(dirname "${BASH_SOURCE[0]}")/more.sh"')
    save("lib/more.sh", "export SGLANG_A=1")
    save("flags", "--ep 8\n")
    text = (
        'cd "$(dirname "$0")"; . lib/env.sh; source gone.sh\nsglang serve --tp ${TP[big]} $(cat flags) $MORE'
    )
    (server,) = read(text)
    assert (server.args, server.environment) == (["--tp", "8", "--ep", "8"], {"SGLANG_A": "1"})
    assert server.lacking == {"--ep": ["MORE"]} and "what gone.sh sets is not known" in server.notes[0]
    assert server.unknown == {"$MORE": "gone.sh"}


def test_a_script_with_arguments(save):
    save("role.sh", 'sglang serve --disaggregation-mode "$1" "${@:2}"')
    (server,) = typed_command.from_words(["bash", "role.sh", "decode", "--tp", "2"])
    assert (server.role, server.args[2:]) == ("decode", ["--tp", "2"])


def test_the_nodes_of_a_slurm_job_count_once(read):
    (server,) = read("""
        #!/bin/bash
        #SBATCH --nodes=2
        #SBATCH --gres=gpu:8
        set -u
        nodes=($(scontrol show hostnames $SLURM_JOB_NODELIST))
        srun --container-image=lmsysorg/sglang:v0.5.23-cu130 --export=ALL,SGLANG_A=1 bash -c "
            sglang serve --tp $((${#nodes[@]} * SLURM_GPUS_ON_NODE)) \\
            --nnodes $SLURM_NNODES --node-rank \\$SLURM_PROCID"
    """)
    assert server.args == ["--tp", "16", "--nnodes", "2", "--node-rank", "0"]
    assert (server.nodes, server.release, server.environment) == (2, "0.5.23", {"SGLANG_A": "1"})


def test_a_container_gets_only_its_own_settings(save, read, monkeypatch):
    monkeypatch.setenv("SGLANG_OUTSIDE", "1")
    monkeypatch.setenv("SGLANG_PASSED_ON", "2")
    save("settings", '# mine\nSGLANG_FILE="3"\n')
    (server,) = read("""
        export SGLANG_EXPORTED=1
        docker run --rm --gpus all --shm-size 32g -e SGLANG_A=0 -eSGLANG_PASSED_ON --env-file settings \\
          lmsysorg/sglang:v0.5.21 python3 -m sglang.launch_server --tp 2
    """)
    assert server.environment == {"SGLANG_FILE": '"3"', "SGLANG_A": "0", "SGLANG_PASSED_ON": "2"}
    assert (server.release, server.unset) == ("0.5.21", ["SGLANG_OUTSIDE"])


def test_servers_that_differ_are_all_kept(commands):
    text = (
        "sglang serve --port 1 &\nsglang serve --port 2 &\nsglang serve --port 3O &\nSGLANG_A=1 sglang serve"
    )
    assert commands(text) == ["--port 1", "--port 3O", ""]


def test_a_server_behind_a_test_for_a_file_is_judged_like_any_other(read):
    with pytest.raises(BadInput, match="bash takes --ep"):
        read("[ -d /no/model ] || exit\nsglang serve --tp 2\n --ep 2")
    assert read("[ -d /no/model ] || exit\nsglang serve --tp $NO$SUCH")[0].lacking == {"--tp": ["NO", "SUCH"]}


def test_the_routers_own_launcher_is_not_passed_over_in_silence(read):
    (server,) = read("sglang serve --tp 2 &\npython -m sglang_router.launch_server --dp-size 2")
    assert "sglang_router.launch_server starts are not followed" in server.notes[0]
