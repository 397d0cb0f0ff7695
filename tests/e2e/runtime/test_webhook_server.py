"""The webhooks' registration, certificates and server."""

import base64
import http.client
import json
import ssl

import pytest

from makeway.controllers.webhooks.registration import Endpoint
from makeway.sandbox.processes import LOOPBACK

VALIDATING, MUTATING = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"
SECRET = ("Secret", "makeway-webhook-tls", "makeway")
MEMBER = {"makeway.dev/workload": "gang"}


def webhook(world, kind):
    configuration = world.api.get(kind, "makeway")
    return configuration and configuration["webhooks"][0]


def is_gated(world):
    """Whether the API server reaches the mutating webhook now."""
    pod = world.api.create(world.pod_manifest("probe", labels=MEMBER), dryRun="All")
    return pod.gates == ["makeway.dev/workload"]


def is_guarded(world, pod):
    headers = {"Impersonate-User": "system:kube-scheduler"}
    answer = world.api.request("DELETE", world.api.path(pod), headers=headers, dryRun="All")
    return answer.status_code == 403


def connect(world, operator):
    """As the API server would, trusting only the registered authorities."""
    bundle = base64.b64decode(webhook(world, MUTATING)["clientConfig"]["caBundle"])
    tls = ssl.create_default_context(cadata=bundle.decode())
    connection = http.client.HTTPSConnection(LOOPBACK, operator.webhook_port, context=tls)
    connection.connect()
    return connection


def served_certificate(world, operator):
    connection = connect(world, operator)
    try:
        return ssl.DER_cert_to_PEM_cert(connection.sock.getpeercert(binary_form=True))
    finally:
        connection.close()


def stored_certificate(world):
    secret = world.api.get(*SECRET)
    return secret and base64.b64decode(secret["data"]["tls.crt"]).decode(errors="replace")


def review(world, operator, hook, body):
    connection = connect(world, operator)
    try:
        connection.request("POST", f"/{hook}", json.dumps(body))
        answer = connection.getresponse()
        return json.load(answer)["response"] if answer.status == 200 else answer.status
    finally:
        connection.close()


def pod_review(pod, operation="CREATE", user="someone"):
    request = {
        "uid": "1",
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": "default",
        "operation": operation,
        "userInfo": {"username": user},
        "oldObject" if operation == "DELETE" else "object": pod,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def test_each_webhook_is_registered_only_while_it_is_needed(world):
    world.wait_for(lambda: not webhook(world, VALIDATING) and not webhook(world, MUTATING))

    workload = world.workload("gang")
    world.wait_for(lambda: is_gated(world))
    assert webhook(world, MUTATING)["objectSelector"] != {}
    placement = world.placement_policy(preferredFirst=["NodeAffinity"])
    world.wait_for(lambda: webhook(world, MUTATING)["objectSelector"] == {})
    assert not webhook(world, VALIDATING)

    guard = world.preemption_policy(protect=[{"guard": True}])
    for hook in (world.wait_for(lambda: webhook(world, VALIDATING)), webhook(world, MUTATING)):
        assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 3)
        skipped = hook["namespaceSelector"]["matchExpressions"][0]["values"]
        assert skipped == ["kube-system", "makeway"]

    for needs_one in (workload, placement, guard):
        world.delete(needs_one)
    world.wait_for(lambda: not webhook(world, VALIDATING) and not webhook(world, MUTATING))


def test_a_registration_that_is_edited_or_deleted_is_restored(world):
    world.workload("gang")
    wanted = world.wait_for(lambda: webhook(world, MUTATING))
    edit = {"webhooks": [{**wanted, "failurePolicy": "Fail"}]}
    world.api.patch(world.api.get(MUTATING, "makeway"), edit)
    world.wait_for(lambda: webhook(world, MUTATING) == wanted)
    world.api.delete(MUTATING, "makeway")
    world.wait_for(lambda: webhook(world, MUTATING) == wanted)


def test_terms_that_a_managed_cluster_adds_to_the_selector_are_kept(world):
    world.workload("gang")
    hook = world.wait_for(lambda: webhook(world, MUTATING))
    term = {"key": "example.com/managed-by", "operator": "NotIn", "values": ["provider"]}
    hook["namespaceSelector"]["matchExpressions"].append(term)
    edited = world.api.patch(world.api.get(MUTATING, "makeway"), {"webhooks": [hook]})

    world.wait_for(lambda: is_gated(world))
    world.stays(lambda: world.api.get(MUTATING, "makeway") == edited)
    world.placement_policy(preferredFirst=["NodeAffinity"])

    world.wait_for(lambda: webhook(world, MUTATING)["objectSelector"] == {})
    assert webhook(world, MUTATING)["namespaceSelector"] == hook["namespaceSelector"]
    world.api.delete(MUTATING, "makeway")


def test_the_api_server_would_store_the_service_form_unchanged(world):
    endpoint = Endpoint("makeway", None, ["system:kube-scheduler", 'odd "user"'])
    hooks = {
        VALIDATING: endpoint.guard_webhook(b"bundle"),
        MUTATING: endpoint.mutating_webhook(b"bundle", all_pods=False),
    }
    for kind, hook in hooks.items():
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        body = {**head, "metadata": {"name": world.unique("dry")}, "webhooks": [hook]}
        assert world.api.create(body, dryRun="All")["webhooks"] == [hook]


def test_the_guard_is_not_asked_about_anyone_elses_requests(world):
    world.node()
    world.preemption_policy(protect=[{"guard": True, "preemptible": False}], preempt=False)
    pod = world.wait_running(world.pod("protected", priority=10))
    world.wait_for(lambda: webhook(world, VALIDATING))

    world.wait_for(lambda: is_guarded(world, pod))
    reviews = world.operator.metric("makeway_webhook_seconds_count", webhook="guard")
    world.delete(pod)
    world.wait_gone(pod)
    assert world.operator.metric("makeway_webhook_seconds_count", webhook="guard") == reviews


@pytest.mark.operator_may_raise
def test_an_odd_review_is_let_through(world):
    world.workload("gang")
    world.placement_policy(preferredFirst=["NodeAffinity"])
    world.wait_for(lambda: is_gated(world))
    odd_pod = {"metadata": {"labels": 7}, "spec": {"containers": "none"}}
    odd = [
        ("mutate", pod_review(odd_pod)),
        ("mutate", pod_review(None)),
        ("guard", pod_review({}, "DELETE", "system:kube-scheduler")),
        ("guard", pod_review({"status": {"conditions": 7}}, "UPDATE", "system:kube-scheduler")),
    ]
    for hook, body in odd:
        assert review(world, world.operator, hook, body) == {"uid": "1", "allowed": True}
    assert review(world, world.operator, "mutate", []) == 400


def test_replicas_share_a_certificate_and_rotate_it_without_a_gap(world, operators):
    leader, standby = operators.start(), operators.start()
    world.workload("gang")
    world.wait_for(lambda: is_gated(world))

    def all_serve_other_than(old):
        served = {served_certificate(world, replica) for replica in (leader, standby)}
        assert is_gated(world)
        return served == {stored_certificate(world)} != {old}

    world.wait_for(lambda: all_serve_other_than(None))
    first = stored_certificate(world)
    world.api.patch(world.api.get(*SECRET), {"stringData": {"tls.crt": "lost"}})
    world.wait_for(lambda: all_serve_other_than(first))
    second = stored_certificate(world)
    world.api.delete(*SECRET)  # the authority goes too
    world.wait_for(lambda: all_serve_other_than(second))

    member = pod_review(world.pod_manifest("member", labels=MEMBER))
    assert "patch" in review(world, standby, "mutate", member)
    assert standby.stop() == leader.stop() == 0
    assert webhook(world, MUTATING)


def test_a_dry_run_registers_nothing_and_makes_its_namespace(world, cluster, operators):
    home = world.unique("home")
    world.workload("gang")
    operator = operators.start("--dry-run", "-n", home, kubeconfig=cluster.kubeconfig)
    world.wait_for(lambda: "reconciling" in operator.log())
    world.stays(lambda: not webhook(world, MUTATING))
    assert world.api.get("Lease", "makeway", home)
    operator.kill()
    world.api.delete("Namespace", home)


def test_both_webhooks_answer_while_a_watch_is_down(world, operators, proxy):
    operator = operators.start(proxy=proxy)
    world.node()
    world.workload("gang")
    world.preemption_policy(protect=[{"guard": True, "preemptible": False}], preempt=False)
    pod = world.wait_running(world.pod("protected", priority=10))
    world.wait_for(lambda: is_gated(world) and is_guarded(world, pod))

    proxy.on("WATCH", "/storageclasses$", status=503, times=None)
    proxy.cut_watches("/storageclasses$")
    world.wait_for(lambda: operator.metric("makeway_cache_fresh") == 0)

    assert is_gated(world)
    assert is_guarded(world, pod)


def test_kopf_is_started_again_when_it_gives_up_and_the_webhooks_carry_on(world, operators, proxy):
    def is_kopfs(request):
        return request.query.get("fieldSelector") == "spec.nodeName="

    # Kopf stops for good over a 410 that is not inside a watch's stream.
    expired = proxy.on("GET", "/pods$", where=is_kopfs, hold=True, status=410)
    operator = operators.start(proxy=proxy)
    world.workload("gang")
    world.wait_for(lambda: is_gated(world))
    expired.wait()
    expired.release()

    def watches_again():
        assert is_gated(world)
        return any(request.watch and is_kopfs(request) for request in proxy.requests)

    world.wait_for(watches_again)
    assert "restarting Kopf" in operator.log()
    assert operator.stop() == 0
