"""The inventory against the real releases: it is true, and a rename is noticed."""

import functools
import re

import pytest
from sglang_guards.common import releases, versions
from sglang_guards.inventory import hooked
from sglang_guards.inventory.definitions import Definitions
from sglang_guards.inventory.holders import HOLDERS, NOT_IN_EVERY_RELEASE
from sglang_guards.inventory.name import Name
from sglang_guards.patches import PATCHES
from sglang_guards.patching import source
from sglang_guards.patching.assessment import assess_texts
from sglang_guards.patching.patch import PatchState
from sglang_guards.plugin.features import FEATURES
from sglang_guards.status import inventory

OWNERS = {each.name: each for each in (*PATCHES, *FEATURES)}


@functools.cache
def taken(version):
    read = functools.cache(functools.partial(source.read, releases.locate(version)))
    return read, inventory.take(read, assess_texts(read, OWNERS.values()))


def test_nothing_has_moved_in_a_supported_release(release):
    assert [entry for entry in taken(release.version)[1] if entry.has_moved] == []


def renamed(read, place):
    """The same SGLang, after a search and replace of the name. A module's file goes too."""
    word, file = re.split("[:.]", place)[-1], re.sub("[:.]", "/", place.removeprefix("sglang.")) + ".py"
    whole = re.compile(rf"\b{word}\b")

    @functools.cache
    def read_renamed(path):
        text = None if path == file else read(path)
        return whole.sub("moved_away", text) if text and word in text else text

    return read_renamed


@pytest.mark.parametrize(
    "version",
    [
        pytest.param(each, marks=() if each in (versions.OLDEST, versions.NEWEST) else pytest.mark.long)
        for each in versions.RELEASES
    ],
)
def test_each_name_is_renamed_in_turn_and_its_owner_drifts(version):
    read, entries = taken(version)
    needed = [entry for entry in entries if not entry.name.is_optional]
    assert len(needed) > 200
    unnoticed = []
    for name, owners, _ in needed:
        place = next(place for place in name.places if Definitions(read).file_of(Name.at(place)))
        changed = renamed(read, place)
        # That is how `status` finds the check's hooks, which `test_hooking.py` has at run time.
        if Definitions(changed).missing([name]) != [name]:
            unnoticed.append((str(name), "status"))
        for each in assess_texts(changed, [OWNERS[owner] for owner in owners if owner in OWNERS]):
            if each.state is not PatchState.DRIFTED:
                unnoticed.append((str(name), each.patch.name))
    assert unnoticed == []


def test_a_name_is_optional_only_if_a_supported_release_lacks_it_or_no_verdict_rests_on_it():
    optional = {
        entry.name for each in versions.RELEASES for entry in taken(each)[1] if entry.name.is_optional
    }
    timing = {hooked.LOADING_TIME_LIMIT, hooked.WARM_UP, hooked.ON_IDLE}
    progress = {hooked.START_ATTENTION, hooked.CAPTURE_GRAPH}
    # Without the first, SGLang goes by torch's total, which is half a percent less.
    # Without the other, no sound is heard, and the report says so.
    # Without one of these, its feature is reported as not run.
    features = {hooked.ADAPTER_WEIGHTS, hooked.VALIDATE_ADAPTER, hooked.LOAD_ADAPTERS}
    features |= {hooked.COUNT_PASS, hooked.REBALANCE, hooked.MOVE_EXPERTS}
    features |= {hooked.UPDATE_FROM_DISK, hooked.READ_WEIGHTS, hooked.LOAD_WEIGHTS}
    for name in optional - timing - progress - features - {hooked.LISTED_MEMORY, hooked.LOAD_AUDIO}:
        assert {bool(Definitions(taken(each)[0]).file_of(name)) for each in versions.RELEASES} == {
            True,
            False,
        }
    assert all(any(name.places[0].endswith(each) for name in optional) for each in NOT_IN_EVERY_RELEASE)


def test_the_tables_have_no_row_to_spare():
    names = {entry.name for each in versions.RELEASES for entry in taken(each)[1]}
    assert {each for each in vars(hooked).values() if isinstance(each, Name)} <= names
    homes = {name.places[0].rpartition(".")[0] for name in names}
    assert [word for word, places in HOLDERS.items() if places[0] not in homes] == []
