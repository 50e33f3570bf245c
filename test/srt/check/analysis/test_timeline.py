from sglang_guards.trace import events

STEP = [events.Step("DECODE", 1, [1, 0], False), events.StepEnd(), events.BatchEnd()]


def test_it_says_what_most_ranks_are_doing(timeline):
    loading, capturing = events.Activity("loading the model"), events.Activity("capturing a graph")
    made = timeline([loading], [loading, capturing], [loading, capturing])
    assert made.doing() == "capturing a graph (2 of 3 ranks)"
    assert timeline(STEP, STEP, STEP).doing() == "warming up, forward pass 1"


def test_a_fault_before_the_first_forward_pass_may_be_the_warmups(timeline):
    def scenario(function):
        failure = events.Failure("KeyError", [("srt/managers/scheduler.py", 1, function)], "exception")
        return timeline([failure]).ranks[0].failure[0]

    assert (scenario("__init__"), scenario("event_loop_overlap")) == ("startup", "warmup")


def test_ranks_are_at_rest_once_none_lags_behind(timeline):
    rests = events.Resting()
    assert timeline([*STEP, rests], [*STEP, rests]).is_at_rest
    assert not timeline([*STEP, rests], [rests, *STEP]).is_at_rest
    assert not timeline([*STEP, rests], [rests]).is_at_rest
