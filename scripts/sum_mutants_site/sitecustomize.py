"""For the servers of sum_mutants.py: lists the calls of SGLang's collectives, or changes one line's."""

import functools
import os
import sys

from sglang_guards.common.imports import after_import

METHODS = ("all_reduce", "reduce_scatter_tensor", "reduce_scatterv")
METHODS += ("all_gather", "all_gather_into_tensor", "all_gatherv")
listed, inside = set(), []


def caller():
    """The line that calls it, and the line that calls that one if the first is only a helper."""
    frame, places = sys._getframe(), []
    while frame and (not places or (len(places) < 2 and "dp_attention" in places[0])):
        path = frame.f_code.co_filename.rpartition("/sglang/")[2]
        is_new = not places or "dp_attention" not in path
        if (
            path.startswith("srt/")
            and is_new
            and not any(word in path for word in ("distributed/", "custom_op", "sglang_guards"))
        ):
            places.append(f"{path}:{frame.f_lineno}")
        frame = frame.f_back
    return "<".join(places)


def remove(name, call, group, *args, **kwargs):
    """What a rank has without its peers: its own terms, or its own rows."""
    if name in ("all_reduce", "all_gather"):
        return args[0]
    if name.endswith("tensor"):
        output, given = args
    else:
        given, output = args[0], kwargs.get("output")
    whole = given if "reduce" in name else output
    own = whole.split(kwargs.get("sizes") or len(whole) // group.world_size)[group.rank_in_group]
    if "reduce" in name:
        return own.clone() if output is None else output.copy_(own)
    own.copy_(given)
    return [output]


def double(name, call, group, *args, **kwargs):
    place = name == "reduce_scatter_tensor"
    return call(group, *args[:place], group.all_reduce(args[place]), *args[place + 1 :], **kwargs)


def swap(name, call, group, *args, **kwargs):
    from sglang.srt.runtime_context import get_parallel

    everyone, attention = get_parallel().tp_group, get_parallel().attn_tp_group
    return call(attention if group.world_size == everyone.world_size else everyone, *args, **kwargs)


def watched(name, call):
    @functools.wraps(call)
    def run(group, *args, **kwargs):
        first = args[0][0] if args and isinstance(args[0], list) else next(iter(args), None)
        if (
            inside
            or group.world_size == 1
            or first is None
            or not first.is_floating_point()
            or first.dim() < 2
        ):
            return call(group, *args, **kwargs)
        site = f"{name},{caller()}"
        if "SUM_CALLS" in os.environ and site not in listed:
            listed.add(site)
            with open(os.environ["SUM_CALLS"], "a") as file:
                print(*site.split(","), file=file)
        target, _, change = os.getenv("SUM_MUTANT", "").rpartition(",")
        inside.append(site)
        try:
            return (
                globals()[change](name, call, group, *args, **kwargs)
                if site == target
                else call(group, *args, **kwargs)
            )
        finally:
            inside.pop()

    return run


def install(module):
    for name in METHODS:
        setattr(module.GroupCoordinator, name, watched(name, getattr(module.GroupCoordinator, name)))


after_import("sglang.srt.distributed.parallel_state", install)
