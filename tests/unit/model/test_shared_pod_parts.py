import weakref

from tests.unit.builders import pod
from tests.unit.planning.preemption.scene import controlled_by


def replica(name):
    return pod(name, cpu="317m", labels={"app": "shared"}, metadata=controlled_by("Sharer"))


def parts(each):
    return each.labels, each.controller, each.needs


def test_replicas_share_their_parts_which_go_with_the_last_of_them():
    first, second = replica("a"), replica("b")
    assert list(map(id, parts(first))) == list(map(id, parts(second)))
    references = [weakref.ref(part) for part in parts(first)]
    del first, second
    assert [reference() for reference in references] == [None] * 3
