"""What Slurm would tell a batch script and its tasks."""

import re
from collections.abc import Sequence
from dataclasses import replace

from . import unknowns
from .place import Place

_MOST_NODES = 1024
_NODES = r"(?:--nodes[= ]|-N ?)\s*([0-9]{1,4})\b"
_TASKS = r"(?:--ntasks[= ]|-n ?)\s*([0-9]{1,4})\b"
# The variables that each option sets.
_FROM_OPTIONS = {
    _NODES: ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    _TASKS: ("SLURM_NTASKS",),
    r"--ntasks-per-node[= ]\s*([0-9]{1,4})\b": ("SLURM_NTASKS_PER_NODE",),
    r"--gpus-per-node[= ]\s*(?:\w+:)?(\d+)\b": ("SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"),
    r"--gres[= ]gpu:(?:\w+:)?(\d+)\b": ("SLURM_GPUS_ON_NODE",),
    r"(?:--cpus-per-task[= ]|-c ?)\s*(\d+)\b": ("SLURM_CPUS_PER_TASK",),
}
_RANKS = ("SLURM_PROCID", "SLURM_NODEID")


def job(script: str, place: Place) -> Place:
    """A variable that is set already stays."""
    directives = " ".join(re.findall(r"^#SBATCH\s+([^#\n]*)", script, re.MULTILINE))
    if not directives:
        return place
    variables = {
        name: unknowns.marker(f"${name}") for name in re.findall(r"(?<=[${])SLURMD?_[A-Z_]+\b", script)
    }
    variables |= dict.fromkeys((*_RANKS, "SLURM_LOCALID"), "0") | {"SLURM_SUBMIT_DIR": place.files.folder}
    variables |= (stated := _stated(directives))
    if "SLURM_NNODES" in stated and "SLURM_NTASKS" not in stated:
        tasks = int(stated["SLURM_NNODES"]) * int(stated.get("SLURM_NTASKS_PER_NODE", 1))
        variables["SLURM_NTASKS"] = str(tasks)
    return place.supplying({name: each for name, each in variables.items() if name not in place.environment})


def tasks(options: Sequence[str], place: Place) -> list[Place]:
    """Of one `srun`: the first two, the middle one and the last, among which each role shows."""
    text = " ".join(options)
    step = _stated(text)
    count = step.get("SLURM_NTASKS") or step.get("SLURM_NNODES") or place.environment.get("SLURM_NTASKS", "")
    total = int(count) if re.fullmatch(r"[1-9][0-9]{0,5}", count) else 1
    for exported in re.findall(r"--export[= ](\S+)", text):
        place = place.setting(dict(re.findall(r"(\w+)=([^,]*)", exported)))
    if image := re.search(r"--container-image[= ](\S+)", text):
        place = replace(place, image=image[1])
    ranks = sorted({0, min(1, total - 1), total // 2, total - 1})
    return [place.supplying(step | dict.fromkeys(_RANKS, str(rank))) for rank in ranks]


def output(words: Sequence[str], place: Place) -> str | None:
    """Scripts count the lines of `scontrol show hostnames`."""
    nodes = place.environment.get("SLURM_NNODES", "")
    if " ".join(words).startswith("scontrol show hostname") and re.fullmatch(r"[0-9]{1,4}", nodes):
        return "\n".join(f"node{rank}" for rank in range(min(int(nodes), _MOST_NODES)))
    return None


def _stated(options: str) -> dict[str, str]:
    found = ((re.search(rf"(?<!\S){pattern}", options), names) for pattern, names in _FROM_OPTIONS.items())
    return {name: match[1] for match, names in found if match for name in names}
