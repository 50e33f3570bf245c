import sys
import weakref

from sglang_guards.trace import frames


class Tensor:
    pass


def test_a_look_at_a_frame_keeps_nothing_of_it_alive():
    """Or the forecast of memory would count it."""

    def layer():
        tensor = Tensor()
        watched = weakref.ref(tensor)
        is_seen = frames.locals_of(sys._getframe())["tensor"] is watched()
        del tensor
        return is_seen, watched()

    assert layer() == (True, None)


def test_a_modules_names_stay():
    names = {"frames": frames, "sys": sys}
    exec("kept = 1; frames.locals_of(sys._getframe())", names)
    assert names["kept"] == 1
