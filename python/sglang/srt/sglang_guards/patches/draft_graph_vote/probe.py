"""If a rank lacks DSA's top-k seed, all ranks draft eagerly, and all keep their other graphs."""

import inspect
import itertools
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class Drafted(Exception):
    """Ends the draft once it has chosen its way. The rest of it needs a model."""


def target_runner(shares_index: bool) -> Any:
    """Once a draft worker has been set up beside it."""
    from sglang.srt.speculative import eagle_worker_v2

    worker = mock.MagicMock(topk=1, speculative_num_steps=2)
    worker.target_worker.model_runner.draft_graph_needs_seed = False
    config = SimpleNamespace(index_share_for_mtp_iteration=shares_index, index_topk=4)
    worker.draft_runner.model_config.hf_config = config
    with mock.patch.object(eagle_worker_v2, "get_dsa_mtp_topk_width", lambda config: 4):
        eagle_worker_v2.EagleDraftWorker._init_dsa_index_share_state(worker)
    return worker.target_worker.model_runner


def after_the_vote(shares_index: bool, seeded: bool, overlaps: bool) -> list[Any]:
    """The batches of a decoding rank and of its idle peer."""
    from sglang.srt.managers.scheduler_components import dp_attn
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.runtime_context import get_context

    # The overlap scheduler fetches the seed later, and until then may hold an old one.
    draft = SimpleNamespace(
        future_indices=torch.zeros(1) if overlaps else None,
        future_dsa_topk_indices_available=overlaps and seeded,
        dsa_topk_indices=torch.zeros(1, 4) if overlaps != seeded else None,
        cuda_graph_compatible=seeded or not shares_index,
    )
    busy = mock.MagicMock(forward_mode=ForwardMode.DECODE, spec_info=draft, **{"batch_size.return_value": 1})
    idle = mock.MagicMock(forward_mode=ForwardMode.IDLE, spec_info=None)
    busy.drafts_eagerly = idle.drafts_eagerly = False
    ballots: list[torch.Tensor] = []

    def gather(gathered: torch.Tensor, own: torch.Tensor, **options: Any) -> None:
        ballots.append(own)
        gathered.view(2, -1)[:] = torch.stack([ballots[0], own])

    group = mock.MagicMock(active_ranks_cpu=torch.ones(2))
    layout = {"dp_size": 2, "num_dp_ranks": 2, "attn_tp_size": 1, "attn_cp_size": 1, "tp_group": group}
    given = layout | {"model_runner": target_runner(shares_index), "offload_tags": set()}
    given |= {"disable_cuda_graph": False, "disable_overlap_schedule": False}
    wanted = inspect.signature(dp_attn.prepare_mlp_sync_batch_raw).parameters.values()
    arguments = {p.name: given.get(p.name, mock.MagicMock()) for p in wanted if p.default is p.empty}
    halves = {"prepare_all_gather.return_value": (False, 2), "compute_output.return_value": (None, None)}
    with (
        get_context().override_server_args(),
        mock.patch.multiple(torch.distributed, all_gather_into_tensor=gather, get_world_size=lambda group: 2),
        mock.patch.multiple(
            dp_attn,
            create=True,
            all_gather_single=gather,
            get_tp_group=lambda: group,
            get_parallel=lambda: mock.MagicMock(**layout),
            check_cuda_graph_backend=lambda *args: False,
            TboDPAttentionPreparer=lambda: mock.Mock(**halves),
        ),
    ):
        for batch in (busy, idle):
            dp_attn.prepare_mlp_sync_batch_raw(**arguments | {"local_batch": batch})
    return [busy, idle]


def replays_its_draft(batch: Any) -> bool:
    from sglang.srt.speculative import eagle_worker_v2

    # Later releases have a vote for the draft, which its graph's runner reads.
    may_replay = bool(batch.can_run_decode_cuda_graph and batch.can_run_dp_draft_cuda_graph)
    worker = mock.MagicMock(speculative_num_steps=2, seed_dsa_topk_from_draft_extend=False)
    worker.cuda_graph_runner.execute.side_effect = Drafted(True)
    worker.draft_forward.side_effect = Drafted(False)
    # Some releases also return a plan for the cache.
    returned = inspect.getsource(eagle_worker_v2.prepare_for_draft).rpartition("return ")[2].split(",")
    prepared = (batch, may_replay, mock.MagicMock())[: len(returned)]
    with mock.patch.object(eagle_worker_v2, "prepare_for_draft", return_value=prepared):
        try:
            eagle_worker_v2.EagleDraftWorker.draft(worker, batch)
        except Drafted as drafted:
            replayed = bool(drafted.args[0])
    return replayed


def probe(*targets: str) -> None:
    for overlaps, shares_index, seeded in itertools.product((True, False), repeat=3):
        for batch in after_the_vote(shares_index, seeded, overlaps):
            assert batch.can_run_decode_cuda_graph is True
            # Any other draft model never has a seed, and keeps its graph.
            assert replays_its_draft(batch) == (seeded or not shares_index)
