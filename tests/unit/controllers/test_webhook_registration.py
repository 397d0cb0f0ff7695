"""The webhooks' registration, beside a controller that edits it after each write."""

import copy
from types import SimpleNamespace

import pytest

from makeway.controllers.webhooks.registration import (
    Endpoint,
    WebhookRegistrar,
    watch_configurations,
)

RESOURCE = "admissionregistration.k8s.io", "validatingwebhookconfigurations"
TERM = {"key": "example.com/managed-by", "operator": "NotIn", "values": ["provider"]}


def add_a_term(hook):
    if TERM not in (terms := hook["namespaceSelector"]["matchExpressions"]):
        terms.insert(0, TERM)


def add_a_namespace(hook):
    (term,) = hook["namespaceSelector"]["matchExpressions"]
    term["values"] = sorted({*term["values"], "provider-system"})


def add_a_label(hook):
    hook["namespaceSelector"]["matchLabels"] = {"webhooks": "allowed"}


def replace_the_terms(hook):
    if TERM not in hook["namespaceSelector"]["matchExpressions"]:
        hook["namespaceSelector"]["matchExpressions"] = [TERM]


def lengthen_the_timeout(hook):
    hook["timeoutSeconds"] = 10


@pytest.fixture
def beside(virtual):
    """Runs the registrar for ten minutes beside an edit, and returns the stored webhook."""
    tasks = []

    def stored():
        return virtual.server.objects[RESOURCE]["", "makeway"]

    def run(edit):
        def apply_the_edit():
            edit((edited := copy.deepcopy(stored()))["webhooks"][0])
            if edited != stored():
                virtual.server.put(RESOURCE, edited)

        virtual.server.listeners.append(
            lambda plural, *_: (
                plural == RESOURCE[1] and virtual.loop.call_later(0.1, apply_the_edit)
            )
        )
        virtual.policy(guard=True)
        virtual.start()
        runtime = virtual.runtime
        watched = watch_configurations(runtime.api.client)
        certificates = SimpleNamespace(ready=True, bundle=b"bundle")
        endpoint = Endpoint("makeway", None, ["system:kube-scheduler"])
        registrar = WebhookRegistrar(runtime, endpoint, certificates, watched)
        runtime.queue.register(registrar.name, registrar.reconcile, 1)
        tasks.extend(virtual.loop.create_task(each.reflector.run()) for each in watched.values())
        virtual.loop.call_soon(registrar.resync)
        virtual.run(600)
        return stored()["webhooks"][0]

    yield run
    for task in tasks:
        task.cancel()


@pytest.mark.parametrize("edit", [add_a_term, add_a_namespace, add_a_label])
def test_a_narrower_namespace_selector_stands(virtual, beside, edit):
    beside(edit)

    assert len(virtual.writes(RESOURCE[1])) == 1


def test_makeways_own_term_is_put_back_beside_the_others(virtual, beside):
    own, other = beside(replace_the_terms)["namespaceSelector"]["matchExpressions"]

    assert (own["values"], other) == (["kube-system", "makeway"], TERM)
    assert len(virtual.writes(RESOURCE[1])) == 2


def test_any_other_edit_is_undone_ever_more_slowly_and_logged(virtual, beside):
    beside(lengthen_the_timeout)

    assert 5 < len(virtual.writes(RESOURCE[1])) < 12
    assert [record for record in virtual.logs if "keeps changing" in record["event"]]
