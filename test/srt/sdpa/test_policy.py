"""The SDPA policy's decisions, from plain facts."""

import random
from collections import Counter

import pytest
from sglang_guards.sdpa import choice, costs, cudnn_faults, setting, status
from sglang_guards.sdpa.choice import BrokenCudnnError, Call, Chooser, CudnnPreference, Mode, Route
from sglang_guards.sdpa.costs import Shape
from sglang_guards.sdpa.cudnn_faults import Device

H100 = Device("cuda", (9, 0), (9, 20, 0))
B200 = Device("cuda", (10, 0), (9, 20, 0))
SM107 = Device("cuda", (10, 7), (9, 24, 0))
LAYERS = 32


def image(patches, **more):
    return Call(Shape(1, 16, 16, patches, patches, 64, 64, False), **more)


def cached(queries, keys, **more):
    return Call(Shape(1, 32, 8, queries, keys, 128, 128, False), rival="efficient", **more)


def routes(chooser, calls, repeats=LAYERS):
    return [chooser.choose(call).route for call in calls for _ in range(repeats)]


def mixed_images(count, **more):
    sizes = random.Random(0)
    return [image(sizes.randint(24, 90) * sizes.randint(24, 90), **more) for _ in range(count)]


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
    chooser = Chooser(Device("cuda", capability, cudnn_faults.version(cudnn)))
    broken = too_old and capability == (10, 7)
    assert chooser.choose(image(4096, preference=CudnnPreference.FIRST)).route is (
        Route.OTHER if broken else Route.CUDNN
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
    chooser = Chooser(Device("cuda", capability, cudnn_faults.version(cudnn)))
    expected = Route.OTHER if affected and in_range else Route.CUDNN
    assert chooser.choose(cached(1, 4096, preference=CudnnPreference.FIRST)).route is expected
    assert chooser.choose(cached(2, 4096, preference=CudnnPreference.FIRST)).route is Route.CUDNN


@pytest.mark.parametrize(
    "device", [SM107._replace(platform="rocm"), SM107._replace(platform="cpu"), SM107._replace(cudnn=None)]
)
def test_no_fault_is_claimed_off_cuda_or_without_cudnn(device):
    assert cudnn_faults.fault(device, one_query=True) is None


@pytest.mark.parametrize("mode", Mode)
def test_a_broken_cudnn_is_never_chosen(mode):
    assert set(routes(Chooser(SM107), [image(8192, mode=mode, copies_to_share=0)] * 50)) == {Route.OTHER}
    assert set(routes(Chooser(B200), [cached(1, 65536, mode=mode)] * 200)) == {Route.OTHER}


@pytest.mark.parametrize(
    ("device", "call", "words"),
    [(SM107, image(64), r"SM 10\.7 with cuDNN 9\.24\.0 cannot"), (B200, cached(1, 64), "wrong results")],
)
def test_insisting_on_a_broken_cudnn_is_an_error(device, call, words):
    with pytest.raises(BrokenCudnnError, match=words):
        Chooser(device).choose(call._replace(preference=CudnnPreference.ONLY))


@pytest.mark.parametrize("mode", Mode)
def test_the_callers_word_stands(mode):
    growing = [cached(1, keys, mode=mode, preference=CudnnPreference.ONLY) for keys in range(512, 520)]
    assert set(routes(Chooser(H100), growing)) == {Route.CUDNN}
    assert set(routes(Chooser(H100), [image(8192, mode=mode, preference=CudnnPreference.NEVER)] * 50)) == {
        Route.OTHER
    }


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(
            [cached(4096, 4096 * n) for n in range(2, 20)], id="chunks that would each pay for a plan"
        ),
        pytest.param([cached(1, n) for n in range(30000, 30020)] * 30, id="requests that repeat lengths"),
        pytest.param([cached(4, n + 9000 * r) for n in range(9000, 9200) for r in range(3)], id="a batch"),
    ],
)
def test_growing_keys_never_get_cudnn(steps):
    chooser = Chooser(H100)
    assert set(routes(chooser, steps, repeats=128)) == {Route.OTHER}
    assert not chooser.plans


def test_fixed_buffers_get_cudnn_until_their_length_changes():
    chooser = Chooser(H100)
    sliding_and_full = [cached(1, 8192), cached(1, 32768)]
    assert routes(chooser, sliding_and_full * 100)[-2 * LAYERS :] == [Route.CUDNN] * 2 * LAYERS
    assert set(routes(chooser, [cached(1, keys) for keys in (32767, 32768, 32769)])) == {Route.OTHER}


def test_one_shape_gets_its_own_plan_once_it_has_lost_the_price():
    chooser, call = Chooser(H100), image(8192, copies_to_share=0)
    chosen = routes(chooser, [call] * 20)
    waited = chosen.index(Route.CUDNN)
    assert waited == int(costs.EXACT_PLAN / costs.saving(call.shape, "flash"))
    assert set(chosen[waited:]) == {Route.CUDNN} and len(chooser.plans) == 1


def test_another_layout_or_dtype_has_to_earn_its_own_plan():
    chooser = Chooser(H100)
    assert routes(chooser, [image(8192)] * 20)[-1] is Route.CUDNN
    assert chooser.choose(image(8192, layout="other")).route is Route.OTHER
    assert chooser.choose(image(8192, kind="other")).route is Route.OTHER


@pytest.mark.parametrize("mode", Mode)
def test_the_math_kernel_stands_in_only_where_it_needs_little_memory(mode):
    large = image(8192, rival="math", mode=mode)
    assert Chooser(H100).choose(large).route is Route.CUDNN
    assert Chooser(SM107).choose(large).route is Route.OTHER
    assert Chooser(H100).choose(image(64, rival="math")).route is Route.OTHER


def test_small_calls_never_get_a_plan():
    assert set(routes(Chooser(H100), [image(64, copies_to_share=0)], repeats=20000)) == {Route.OTHER}


def test_a_few_mixed_images_build_no_plan():
    assert set(routes(Chooser(H100), mixed_images(60, copies_to_share=0))) == {Route.OTHER}


def test_many_mixed_images_share_one_plan():
    chooser = Chooser(H100)
    chosen = Counter(routes(chooser, mixed_images(2000, copies_to_share=0)))
    assert chosen[Route.SHARED_PLAN] > chosen.total() / 3
    assert len(chooser.plans) == 1


def test_calls_that_cannot_share_do_not():
    assert Route.SHARED_PLAN not in routes(Chooser(H100), mixed_images(500))


def test_plans_are_bounded_and_those_built_stay_in_use():
    chooser = Chooser(H100)
    calls = [image(60000 + n) for n in range(2 * choice.MOST_PLANS)]
    routes(chooser, calls)
    assert len(chooser.plans) == choice.MOST_PLANS
    assert routes(chooser, [calls[0], calls[-1]], repeats=1) == [Route.CUDNN, Route.OTHER]
    assert chooser.choose(image(4096, mode=Mode.CAPTURE)).route is Route.OTHER


def test_memory_is_bounded():
    chooser = Chooser(H100)
    lengths = range(2000, 2000 + 2 * choice.MOST_REMEMBERED)
    routes(chooser, [call for n in lengths for call in (image(n), cached(n, 99999))], repeats=1)
    assert max(len(table) for table in vars(chooser).values() if isinstance(table, dict)) <= 4096


def test_deterministic_inference_ignores_history():
    used = Chooser(H100)
    assert routes(used, [image(8192)] * 20)[-1] is Route.CUDNN
    calls = [image(8192, mode=Mode.DETERMINISTIC, copies_to_share=0)] * 20
    assert set(routes(used, calls)) == set(routes(Chooser(H100), calls)) == {Route.OTHER}


def test_a_graph_of_fixed_shape_gets_cudnn_at_once():
    chooser = Chooser(H100)
    assert chooser.choose(image(4096, mode=Mode.COMPILED)).route is Route.CUDNN
    assert chooser.choose(image(4096, mode=Mode.COMPILED_DYNAMIC)).route is Route.OTHER


def test_capture_does_not_start_cudnn():
    chooser = Chooser(H100)
    assert chooser.choose(image(4096, mode=Mode.CAPTURE)).route is Route.OTHER
    routes(chooser, [image(8192)] * 20)
    assert chooser.choose(image(4096, mode=Mode.CAPTURE)).route is Route.CUDNN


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
        (H100, CudnnPreference.NOTHING, True, ["growing KV", "varying shapes", "shared plans"]),
        (B200, CudnnPreference.NOTHING, True, ["broken", "growing KV", "varying shapes"]),
        (SM107, CudnnPreference.NOTHING, True, ["broken"]),
        (H100, CudnnPreference.ONLY, True, ["setting"]),
        (Device("cuda", (8, 0), (9, 20, 0)), CudnnPreference.NOTHING, False, ["none"]),
    ],
)
def test_status_lists_only_the_rules_that_apply(device, preference, preferred, names):
    assert [rule.split(":")[0] for rule in status.rules(device, preference, preferred)] == names


def test_a_shape_that_stays_leaves_the_shared_plan_for_its_own():
    chooser = Chooser(H100)
    routes(chooser, mixed_images(500, copies_to_share=0))
    chosen = routes(chooser, [image(8192, copies_to_share=0)] * 30)
    assert (chosen[0], chosen[-1]) == (Route.SHARED_PLAN, Route.CUDNN)
