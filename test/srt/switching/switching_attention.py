"""An SGLang plugin with an attention backend that is right when eager and wrong in a full graph.

Put this folder on PYTHONPATH and pass `--attention-backend switching`.
"""

THRESHOLD = 64


def register():
    from sglang.srt.arg_groups.choices import add_attention_backend_choices
    from sglang.srt.layers.attention.attention_registry import register_attention_backend

    add_attention_backend_choices(["switching"])
    register_attention_backend("switching")(create)


def create(runner):
    import torch
    from sglang.srt.layers.attention.triton_backend import TritonAttnBackend

    class Switching(TritonAttnBackend):
        needs_cpu_seq_lens = True

        def forward_decode(self, q, k, v, layer, forward_batch, save_kv_cache=True, **options):
            if forward_batch.seq_lens_cpu.max() > THRESHOLD:
                return super().forward_decode(q, k, v, layer, forward_batch, save_kv_cache, **options)
            pool = runner.token_to_kv_pool
            if save_kv_cache:
                pool.set_kv_buffer(layer, forward_batch.out_cache_loc, k, v)
            slots = runner.req_to_token_pool.req_to_token[forward_batch.req_pool_indices, :THRESHOLD].long()
            keys, values = (
                cache[slots].transpose(1, 2).float() for cache in pool.get_kv_buffer(layer.layer_id)
            )
            scores = q.view(len(q), layer.tp_k_head_num, -1, layer.head_dim).float() @ keys.mT * layer.scaling
            unused = torch.arange(THRESHOLD, device=q.device) >= forward_batch.seq_lens[:, None]
            weights = scores.masked_fill(unused[:, None, None], -torch.inf).softmax(-1)
            return (weights @ values).flatten(1).to(q.dtype)

    return Switching(runner)
