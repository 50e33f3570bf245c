import pytest
import torch
from sglang_guards.sim import gaps
from sglang_guards.sim.compilers import jit_rows

SOURCE = """
struct Other { static void run(TensorView a, TensorView b) {} };
template <int kWidth> struct Store {
  static void run(const TensorView keys, Optional<TensorView> extra, int64_t limit, TensorView slots,
                  TensorView late, TensorView wide, TensorView wider) {
    auto N = SymbolicSize{"rows"};
    TensorMatcher({N, kWidth})  // .verify(late)
        .with_strides({-1, 1})
        .verify(keys);
    if (limit) { TensorMatcher({N}).verify(extra); }
    if (limit) TensorMatcher({N}).verify(extra);
    TensorMatcher({N}).verify(slots);
    TensorMatcher({kAny}).verify(wide).verify(wider);
    if (limit == 0) return;
    TensorMatcher({N}).verify(late);
  }
};
"""


def test_only_what_every_call_demands_counts():
    assert jit_rows.groups(SOURCE, "Store<fp8_t, ns::Pair<1, 2>>::run") == [{"keys": 0, "slots": 3}]
    assert jit_rows.groups(SOURCE, "run") == jit_rows.groups(SOURCE, "Store<1>::gone") == []


def test_sglangs_own_cache_write(release):
    (file,) = (release.root / "sglang/kernels/jit/csrc").rglob("kvcache.cuh")
    groups = jit_rows.groups(file.read_text(), "StoreKVCacheKernel<1024, true>::run")
    rows, cache = torch.empty(9, 8), torch.empty(64, 8)
    jit_rows.check("store", groups, [rows, rows, cache, cache, torch.empty(9)])
    with pytest.raises(gaps.DeviceError, match="indices has 10, k has 9, v has 9"):
        jit_rows.check("store", groups, [rows, rows, cache, cache, torch.empty(10)])
