"""Short ways to ask the Fitter, and to read its answers."""

import pytest

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster


def fitter(objects, subject, **options):
    cluster = objects if isinstance(objects, Cluster) else Cluster(objects)
    return Fitter(cluster, subject, StepLimit(10_000), **options)


def in_the_way(objects, subject, *, on="a", gone=(), **options):
    """(code, need, freeable by pod name) for each obstacle on a node."""
    cluster = Cluster(objects)
    keys = {key for key, pod in cluster.pods.items() if pod.name in gone}
    found = fitter(cluster, subject, **options).obstacles(cluster.states[on], keys)
    return [
        (o.reason.code, o.need, {key.partition("/")[2]: n for key, n in o.freeable.items()})
        for o in found
    ]


def fitting(objects, subject, **options):
    """The names of the nodes where the pod fits."""
    cluster = objects if isinstance(objects, Cluster) else Cluster(objects)
    fit = fitter(cluster, subject, **options)
    return sorted(name for name, state in cluster.states.items() if fit.fits(state))


def refusal(objects, subject):
    with pytest.raises(Refused) as caught:
        fitter(objects, subject)
    return caught.value.reason.message()
