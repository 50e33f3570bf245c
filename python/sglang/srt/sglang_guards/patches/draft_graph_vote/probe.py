"""A rank whose draft input lacks DSA's top-k seed tells its peers that it cannot replay the draft graph."""

import inspect
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class Voted(Exception):
    """Ends the step once this rank's votes are cast. The rest of it needs peers."""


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


def votes_for_graph(shares_index: bool, seeded: bool, overlaps: bool) -> bool:
    from sglang.srt.managers.scheduler_components import dp_attn
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.runtime_context import get_context

    def stop(**votes: Any) -> None:
        raise Voted(votes["can_run_decode_cuda_graph"] and votes.get("can_run_draft_cuda_graph", True))

    # The overlap scheduler fetches the seed later, and until then may hold an old one.
    draft = SimpleNamespace(
        future_indices=torch.zeros(1) if overlaps else None,
        future_dsa_topk_indices_available=overlaps and seeded,
        dsa_topk_indices=torch.zeros(1, 4) if overlaps != seeded else None,
        cuda_graph_compatible=seeded or not shares_index,
    )
    batch = mock.MagicMock(forward_mode=ForwardMode.DECODE, spec_info=draft, **{"batch_size.return_value": 1})
    given = {"local_batch": batch, "model_runner": target_runner(shares_index), "dp_size": 2}
    given |= {"disable_cuda_graph": False, "offload_tags": set()}
    wanted = inspect.signature(dp_attn.prepare_mlp_sync_batch_raw).parameters.values()
    arguments = {p.name: given.get(p.name, mock.MagicMock()) for p in wanted if p.default is p.empty}
    with (
        get_context().override_server_args(),
        mock.patch.multiple(
            dp_attn,
            MLPSyncBatchInfo=stop,
            get_parallel=lambda: mock.MagicMock(dp_size=2, num_dp_ranks=2),
            check_cuda_graph_backend=lambda *args: False,
            TboDPAttentionPreparer=lambda: mock.Mock(**{"prepare_all_gather.return_value": (False, 0)}),
        ),
    ):
        try:
            dp_attn.prepare_mlp_sync_batch_raw(**arguments)
        except Voted as voted:
            verdict = bool(voted.args[0])
    return verdict


def probe(*targets: str) -> None:
    for overlaps in (True, False):
        assert not votes_for_graph(shares_index=True, seeded=False, overlaps=overlaps)
        assert votes_for_graph(shares_index=True, seeded=True, overlaps=overlaps)
        # Any other draft model never has a seed, and keeps its graphs.
        assert votes_for_graph(shares_index=False, seeded=False, overlaps=overlaps)
