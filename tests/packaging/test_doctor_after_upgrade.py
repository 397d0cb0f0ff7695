"""`makeway doctor` notices an upgrade that left the CRDs as they were."""

from makeway.sandbox.install import read_objects, shipped_crds
from tests.e2e.preemption_helpers import doctor
from tests.harness.cluster import ROOT

RELEASED = read_objects([ROOT / "tests/e2e/upgrade/release-0.1.0/crds/preemptions.yaml"])


def test_a_crd_that_lacks_a_field_of_this_version_is_named(world, monkeypatch):
    assert doctor(world, "crds", "warn") == []

    newer = shipped_crds()
    schema = newer[-1]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["addedLater"] = {"type": "string"}
    # The cluster is shared, so the command's own CRDs are changed: one is newer, and one older.
    monkeypatch.setattr("makeway.cli.doctor.crd_fields.shipped_crds", lambda: newer + RELEASED)
    (warning,) = doctor(world, "crds", "warn")

    assert warning["message"].endswith("drops new fields of workloads.makeway.dev")
    assert "kubectl apply -f crds" in warning["remedy"]
