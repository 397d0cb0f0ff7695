"""What a failed test prints about its world."""

import json

LINES = 40


def sections(world):
    """Titles with their text. A part that cannot be read says so and spoils no other."""
    for part in (pods, taints, preemptions, events, forbidden, operator_log):
        try:
            lines = list(part(world))
        except Exception as error:
            lines = [f"cannot be read: {error!r}"]
        if lines:
            yield part.__name__.replace("_", " "), "\n".join(line[:700] for line in lines[-LINES:])


def pods(world):
    for pod in world.pods():
        state = "Terminating" if pod.terminating else pod.phase
        why = pod.condition("PodScheduled").get("message", "")
        yield f"{pod.name} {state} priority={pod.spec.get('priority')} on {pod.node} {why}"


def taints(world):
    return (f"{node.name} {node.taints}" for node in world.own_nodes() if node.taints)


def preemptions(world):
    for record in world.preemptions():
        yield f"{record.name} {json.dumps(record.status)}"


def events(world):
    for event in world.events():
        if event["reason"] not in ("Scheduled", "SuccessfulCreate", "ScalingReplicaSet"):
            yield f"{event.at('involvedObject.name')} {event['reason']}: {event.get('message')}"


def forbidden(world):
    return sorted({f"{call.verb} {call.resource} {call.group}" for call in world.forbidden()})


def operator_log(world):
    for operator in world.cluster.started_operators():
        yield from (f"{operator.name} {line}" for line in operator.log().splitlines())
