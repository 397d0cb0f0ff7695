"""The planned node stops taking pods after its victim has been evicted."""

TAINT = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}


def close_after_eviction(virtual, change):
    virtual.node("a")
    virtual.node("b")
    virtual.pod("cheap", on="a", priority=1, stop=20)
    virtual.pod("dear", on="b", priority=2)
    virtual.policy()
    virtual.start()
    virtual.urgent()
    virtual.until(virtual.evicted)
    node = virtual.get("Node", "a")
    virtual.patch(node, spec=change(node.taints))
    return virtual.record("Abandoned")


def test_a_cordon_is_a_lost_node_and_is_not_backed_off(virtual):
    ended = close_after_eviction(virtual, lambda _: {"unschedulable": True})

    assert ended["reason"] == "NodeLost"
    assert "cordoned" in ended["message"]
    virtual.record("Succeeded", within=10)
    assert virtual.evicted() == ["cheap", "dear"]
    assert virtual.holds() == []


def test_a_new_taint_is_a_lost_node_that_may_come_back(virtual):
    ended = close_after_eviction(virtual, lambda taints: {"taints": [*taints, TAINT]})

    assert ended["reason"] == "NodeLost"
    assert TAINT["key"] in ended["message"]
    virtual.run(20)
    virtual.patch(virtual.get("Node", "a"), spec={"taints": None})
    virtual.until(lambda: virtual.get("Pod", "urgent").node == "a")
    assert virtual.evicted() == ["cheap"]
