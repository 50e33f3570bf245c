"""The SDPA policy's decisions, from plain facts."""

import pytest
from sglang_guards.sdpa import cudnn_faults, setting, sizes, status
from sglang_guards.sdpa.choice import BrokenCudnnError, CudnnPreference, Mode, Route, SdpaCall, choose
from sglang_guards.sdpa.cudnn_faults import Device
from sglang_guards.sdpa.sizes import Shape

H100 = Device("cuda", (9, 0), (9, 20, 0))
B200 = Device("cuda", (10, 0), (9, 20, 0))
SM107 = Device("cuda", (10, 7), (9, 24, 0))


def image(**more):
    return SdpaCall(one_query=False, is_small=False, **more)


def cached(queries, **more):
    return SdpaCall(queries == 1, is_small=True, stand_in="efficient", **more)


@pytest.mark.parametrize(
    ("number", "parts"), [(8907, (8, 9, 7)), (90000, (9, 0, 0)), (92401, (9, 24, 1)), (100203, (10, 2, 3))]
)
def test_version_numbers(number, parts):
    assert cudnn_faults.version(number) == parts


@pytest.mark.parametrize(
    "capability", [(9, 0), (10, 0), (10, 3), (10, 6), (10, 7), (10, 8), (11, 7), (12, 0)]
)
@pytest.mark.parametrize(
    ("cudnn", "too_old"),
    [(90000, True), (92400, True), (92401, True), (92499, True), (92500, False), (92600, False)],
)
def test_only_sm_10_7_before_cudnn_9_25_loses_cudnn(capability, cudnn, too_old):
    device = Device("cuda", capability, cudnn_faults.version(cudnn))
    broken = too_old and capability == (10, 7)
    assert choose(device, image(preference=CudnnPreference.FIRST)).route is (
        Route.STAND_IN if broken else Route.CUDNN
    )


@pytest.mark.parametrize(
    ("capability", "affected"),
    [((9, 0), False), ((10, 0), True), ((10, 3), True), ((11, 0), True), ((12, 0), False)],
)
@pytest.mark.parametrize(
    ("cudnn", "in_range"),
    [
        (91899, False),
        (91900, True),
        (92400, True),
        (92401, False),
        (92402, True),
        (92500, True),
        (92501, False),
    ],
)
def test_one_query_loses_cudnn_where_it_is_wrong(capability, affected, cudnn, in_range):
    device = Device("cuda", capability, cudnn_faults.version(cudnn))
    expected = Route.STAND_IN if affected and in_range else Route.CUDNN
    assert choose(device, cached(1, preference=CudnnPreference.FIRST)).route is expected
    assert choose(device, cached(2, preference=CudnnPreference.FIRST)).route is Route.CUDNN


@pytest.mark.parametrize(
    "device", [SM107._replace(platform="rocm"), SM107._replace(platform="cpu"), SM107._replace(cudnn=None)]
)
def test_no_fault_is_claimed_off_cuda_or_without_cudnn(device):
    assert cudnn_faults.fault(device, one_query=True) is None


@pytest.mark.parametrize("mode", Mode)
def test_a_broken_cudnn_is_never_chosen(mode):
    assert choose(SM107, image(mode=mode)).route is Route.STAND_IN
    assert choose(B200, cached(1, mode=mode)).route is Route.STAND_IN


@pytest.mark.parametrize(
    ("device", "call", "words"),
    [(SM107, image(), r"SM 10\.7 with cuDNN 9\.24\.0 cannot"), (B200, cached(1), "wrong results")],
)
def test_insisting_on_a_broken_cudnn_is_an_error(device, call, words):
    with pytest.raises(BrokenCudnnError, match=words):
        choose(device, call._replace(preference=CudnnPreference.ONLY))


@pytest.mark.parametrize("mode", Mode)
def test_the_callers_word_stands(mode):
    assert choose(H100, cached(1, mode=mode, preference=CudnnPreference.ONLY)).route is Route.CUDNN
    assert choose(H100, image(mode=mode, preference=CudnnPreference.NEVER)).route is Route.STAND_IN


@pytest.mark.parametrize("mode", [mode for mode in Mode if mode is not Mode.DETERMINISTIC])
def test_decode_steps_and_small_calls_stay_on_flash(mode):
    for call in (SdpaCall(False, is_small=True, mode=mode), SdpaCall(True, is_small=False, mode=mode)):
        assert choose(H100, call).route is Route.STAND_IN


@pytest.mark.parametrize("stand_in", ["flash", "efficient", "math"])
@pytest.mark.parametrize("one_query", [False, True])
def test_under_deterministic_inference_no_rule_looks_at_the_size(one_query, stand_in):
    routes = {
        choose(H100, SdpaCall(one_query, small, stand_in, mode=Mode.DETERMINISTIC)).route
        for small in (False, True)
    }
    assert routes == {Route.STAND_IN if one_query and stand_in == "efficient" else Route.CUDNN}


@pytest.mark.parametrize(
    ("mode", "route"),
    [
        (Mode.EAGER, Route.BY_SIZE),
        (Mode.UNUSUAL, Route.IF_ROOM),
        (Mode.COMPILED, Route.CUDNN),
        (Mode.COMPILED_DYNAMIC, Route.IF_ROOM),
    ],
)
def test_only_plain_eager_calls_are_counted(mode, route):
    assert choose(H100, image(mode=mode)).route is route


@pytest.mark.parametrize("stand_in", ["flash", "efficient", "math"])
@pytest.mark.parametrize("patches", range(1100, 30_000, 1500))
def test_a_plan_is_built_at_a_shapes_first_call_or_after_its_first_pass(patches, stand_in):
    shape = Shape(1, 16, patches, patches, 64)
    assert sizes.pays_for_a_plan(shape, stand_in, 1, 1) == sizes.pays_for_a_plan(shape, stand_in, 1, 64)
    assert sizes.pays_for_a_plan(shape, stand_in, 1, 10**6)


def test_a_masked_decode_step_gets_a_plan_only_over_a_cache_of_fixed_length():
    shape = Shape(1, 32, 1, 500_000, 128)
    assert not sizes.pays_for_a_plan(shape, "efficient", 1, 126)
    assert sizes.pays_for_a_plan(shape, "efficient", 1, 2000)


def test_a_few_queries_never_leave_flash():
    shape = Shape(1, 32, 64, 100_000, 128)
    assert not sizes.suits_flash3(shape) and not sizes.pays_for_a_plan(shape, "flash", 1, 10**6)


def test_a_batch_of_short_sequences_suits_cudnn_and_not_flash3():
    shape = Shape(665, 16, 197, 197, 64)
    assert not sizes.suits_flash3(shape) and sizes.pays_for_a_plan(shape, "flash", 1, 1000)


def test_a_call_in_small_pieces_pays_for_a_plan_sooner():
    shape = Shape(1, 32, 512, 32768, 128)
    assert [sizes.pays_for_a_plan(shape, "efficient", pieces, 1) for pieces in (1, 4)] == [False, True]


@pytest.mark.parametrize(
    ("value", "preference"),
    [
        ("", CudnnPreference.NOTHING),
        ("auto", CudnnPreference.NOTHING),
        (" cuDNN", CudnnPreference.ONLY),
        ("no-cudnn", CudnnPreference.NEVER),
    ],
)
def test_the_setting(monkeypatch, value, preference):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", value)
    assert setting.preference() is preference


@pytest.mark.parametrize(
    ("device", "preference", "preferred", "names"),
    [
        (H100, CudnnPreference.NOTHING, True, ["growing KV", "varying shapes", "FlashAttention 3"]),
        (B200, CudnnPreference.NOTHING, True, ["broken", "growing KV", "varying shapes"]),
        (SM107, CudnnPreference.NOTHING, True, ["broken"]),
        (H100, CudnnPreference.ONLY, True, ["setting"]),
        (Device("cuda", (8, 0), (9, 20, 0)), CudnnPreference.NOTHING, False, ["none"]),
    ],
)
def test_status_lists_only_the_rules_that_apply(device, preference, preferred, names):
    rules = status.rules(device, preference, preferred, flash3=True)
    assert [rule.split(":")[0] for rule in rules] == names
