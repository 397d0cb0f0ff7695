"""Random set-ups for the filters on nodes, resources, ports and neighbours.

Each one makes its own filter tight and leaves the others slack.
"""

from tests.differential.case import ELSEWHERE, OVERHEAD_CLASS, container

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONES = ("a", "b", "c")
APPS = ("web", "db")

FEATURES = frozenset(
    {
        *("requests", "init-containers", "sidecars", "overhead", "pod-level", "resize"),
        *("device-plugin", "pod-count", "host-ports", "taints", "cordon", "node-affinity"),
        *("pod-affinity", "self-affinity", "anti-affinity", "repelled", "other-namespace"),
        *("match-label-keys", "spread", "min-domains", "spread-policies"),
    }
)


def chance(rng, case, feature, probability):
    """Whether the case has that feature, which is then on record."""
    if happens := rng.random() < probability:
        case.features.add(feature)
    return happens


def add_resident(case, rng, node_name):
    return case.add_resident(node_name, evictable=rng.random() < 0.8)


def some_residents(case, rng, node_name, low, high):
    """Pods on the node: old ones too, so that one victim may lift several obstacles."""
    old = [pod for pod in case.residents if pod["spec"]["nodeName"] == node_name]
    wanted = rng.randint(low, high)
    pods = [pod for pod in old if rng.random() < 0.6][:wanted]
    return pods + [add_resident(case, rng, node_name) for _ in range(wanted - len(pods))]


def _main(pod):
    return pod["spec"]["containers"][0]


def requests(case, rng):
    case.features.add("requests")
    resource, unit = rng.choice([("cpu", ""), ("cpu", "00m"), ("memory", "Gi"), ("memory", ".1Gi")])
    if rng.random() < 0.15:
        resource, unit = "ephemeral-storage", "G"
    for node in case.nodes:
        node["status"]["allocatable"][resource] = f"{rng.randint(5, 9)}{unit}"
        for pod in some_residents(case, rng, node["metadata"]["name"], 1, 4):
            _ask(case, rng, pod, resource, unit, rng.randint(1, 3))
            if resource != "ephemeral-storage" and chance(rng, case, "resize", 0.12):
                _resize(rng, pod, resource, unit)
    _ask(case, rng, case.subject, resource, unit, rng.randint(2, 5))


def _ask(case, rng, pod, resource, unit, amount):
    def resources(count):
        return {rng.choice(["requests", "requests", "limits"]): {resource: f"{count}{unit}"}}

    spec = pod["spec"]
    _main(pod)["resources"] = resources(amount)
    ceiling = amount
    spec["initContainers"] = []
    for name in ("init-1", "init-2", "init-3"):
        if chance(rng, case, "sidecars", 0.08):
            extra = container(name, resources=resources(1), restartPolicy="Always")
            spec["initContainers"].append(extra)
            ceiling += 1
        elif chance(rng, case, "init-containers", 0.1):
            spec["initContainers"].append(container(name, resources=resources(amount + 1)))
            ceiling += 1
    if resource != "ephemeral-storage" and chance(rng, case, "pod-level", 0.12):
        # Each container's fraction of a byte must be covered too.
        spec["resources"] = resources(ceiling + 1)
    if resource != "ephemeral-storage" and chance(rng, case, "overhead", 0.12):
        spec["runtimeClassName"] = OVERHEAD_CLASS


def _resize(rng, pod, resource, unit):
    def amount():
        return {resource: f"{rng.randint(1, 4)}{unit}"}

    actual = {"name": "main", "image": "pause", "imageID": "", "ready": True, "restartCount": 0}
    actual["allocatedResources"] = amount()
    if rng.random() < 0.8:
        actual["resources"] = {"requests": amount()}
    reason = rng.choice(["Infeasible", "Deferred"])
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    pod["status"] = {"phase": "Running", "containerStatuses": [actual], "conditions": [pending]}


def device_plugin(case, rng):
    case.features.add("device-plugin")
    resource = case.label("card")

    def ask(pod, count):
        _main(pod)["resources"].setdefault("limits", {})[resource] = str(count)

    for node in case.nodes:
        if rng.random() < 0.85:
            node["status"]["allocatable"][resource] = str(rng.randint(0, 4))
            for pod in some_residents(case, rng, node["metadata"]["name"], 1, 3):
                ask(pod, rng.randint(1, 2))
    ask(case.subject, rng.randint(0, 3))


def pod_count(case, rng):
    case.features.add("pod-count")
    for node in case.nodes:
        pods = some_residents(case, rng, node["metadata"]["name"], 1, 3)
        node["status"]["allocatable"]["pods"] = str(len(pods) + rng.choice([-1, 0, 0, 1]))


def host_ports(case, rng):
    case.features.add("host-ports")

    def listen(pod):
        number = rng.choice([80, 80, 80, 443])
        port = {"containerPort": number, "protocol": rng.choice(["TCP", "TCP", "TCP", "UDP"])}
        if rng.random() < 0.15:
            pod["spec"]["hostNetwork"] = True
        else:
            port |= {"hostPort": number, "hostIP": rng.choice(["", "0.0.0.0", "10.0.0.1", "::"])}
        if rng.random() < 0.25:  # a sidecar's port counts, and an init container's does not
            policy = rng.choice([{"restartPolicy": "Always"}, {}])
            listener = container("listener", ports=[port], **policy)
            pod["spec"].setdefault("initContainers", []).append(listener)
        else:
            _main(pod)["ports"] = [port]

    for name in case.node_names:
        for pod in some_residents(case, rng, name, 1, 3):
            listen(pod)
    listen(case.subject)


def taints(case, rng):
    case.features.add("taints")
    keys, values = ("dedicated", "broken"), ("", "x", "y")
    effects = ("NoSchedule", "NoExecute", "PreferNoSchedule")
    for node in case.nodes:
        node["spec"]["taints"] = [
            {"key": key, "value": rng.choice(values), "effect": rng.choice(effects)}
            for key in rng.sample(keys, rng.randint(0, 2))
        ]
    for _ in range(rng.randint(0, 3)):
        toleration = rng.choice(
            [
                {"operator": "Exists"},
                {"operator": "Exists", "key": rng.choice(keys)},
                {"key": rng.choice(keys), "value": rng.choice(values)},
                {"key": rng.choice(keys), "value": rng.choice(values), "operator": "Equal"},
            ]
        )
        toleration["effect"] = rng.choice(["", *effects])
        case.subject["spec"].setdefault("tolerations", []).append(toleration)


def cordon(case, rng):
    case.features.add("cordon")
    for node in case.nodes:
        node["spec"]["unschedulable"] = rng.random() < 0.6
    if rng.random() < 0.4:
        toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
        toleration["effect"] = rng.choice(["", "NoSchedule", "NoExecute"])
        case.subject["spec"].setdefault("tolerations", []).append(toleration)


def node_term(case, rng):
    def expression():
        key, operator, values = rng.choice(
            [
                ("zone", "In", rng.sample(ZONES, 2)),
                ("zone", "NotIn", rng.sample(ZONES, 1)),
                ("size", rng.choice(["Gt", "Lt"]), [str(rng.randint(1, 9))]),
                (rng.choice(["zone", "size"]), rng.choice(["Exists", "DoesNotExist"]), []),
            ]
        )
        return {"key": key, "operator": operator, "values": values}

    term = {"matchExpressions": [expression() for _ in range(rng.choice([0, 1, 1, 1, 2]))]}
    if rng.random() < 0.25:
        operator, values = rng.choice(["In", "NotIn"]), [rng.choice(case.node_names)]
        term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": values}]
    return term


def node_affinity(case, rng):
    case.features.add("node-affinity")
    if rng.random() < 0.3:
        case.subject["spec"]["nodeSelector"]["zone"] = rng.choice(ZONES)
    terms = [node_term(case, rng) for _ in range(rng.randint(1, 2))]
    _affinity(case.subject)["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}


def _affinity(pod):
    return pod["spec"].setdefault("affinity", {})


def _neighbours(case, rng, low, high):
    """Labelled residents, some of them in another namespace."""
    pods = [pod for name in case.node_names for pod in some_residents(case, rng, name, low, high)]
    for pod in (*pods, case.subject):
        labels = pod["metadata"]["labels"]
        labels.setdefault(case.label("app"), rng.choice(["web", *APPS]))
        if rng.random() < 0.8:
            labels.setdefault("version", rng.choice(["1", "1", "2"]))
    if chance(rng, case, "other-namespace", 0.4):
        stranger = add_resident(case, rng, rng.choice(case.node_names))
        stranger["metadata"] |= {"namespace": ELSEWHERE, "labels": {case.label("app"): "web"}}
        pods.append(stranger)
    return pods


def _selector(case, rng):
    """One that matches only pods of this case, in whatever namespace."""
    app = case.label("app")
    exists = {"key": app, "operator": "Exists"}
    return rng.choice(
        [
            {"matchLabels": {app: "web"}},
            {"matchLabels": {app: rng.choice(APPS), "version": "1"}},
            {"matchExpressions": [{"key": app, "operator": "In", "values": list(APPS)}]},
            {"matchExpressions": [exists, {"key": app, "operator": "NotIn", "values": ["db"]}]},
        ]
    )


def _topology_key(case, rng):
    return case.label(rng.choice(["zone", "zone", "host"]))


def _pod_term(case, rng, owner):
    term = {"topologyKey": _topology_key(case, rng), "labelSelector": _selector(case, rng)}
    scope = rng.choice(
        [
            *[{}] * 3,
            {"namespaces": [ELSEWHERE]},
            {"namespaces": [ELSEWHERE, case.name]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"case": case.name}}},
            {"namespaces": [case.name], "namespaceSelector": {"matchLabels": {"shared": "yes"}}},
        ]
    )
    if not scope and owner["metadata"]["namespace"] == case.name and rng.random() < 0.3:
        without = {"matchExpressions": [{"key": "version", "operator": "DoesNotExist"}]}
        return {**term, "labelSelector": rng.choice([{}, None, without])}
    plain = "version" not in term["labelSelector"].get("matchLabels", {})
    if plain and chance(rng, case, "match-label-keys", 0.2):
        term[rng.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["version"]
    return term | scope


def _pod_terms(case, rng, owner):
    return {REQUIRED: [_pod_term(case, rng, owner) for _ in range(rng.choice([1, 1, 1, 2]))]}


def pod_affinity(case, rng):
    case.features.add("pod-affinity")
    _neighbours(case, rng, 0, 2)
    if not chance(rng, case, "self-affinity", 0.6):
        case.subject["metadata"]["labels"].pop(case.label("app"))
    _affinity(case.subject)["podAffinity"] = _pod_terms(case, rng, case.subject)


def anti_affinity(case, rng):
    case.features.add("anti-affinity")
    _neighbours(case, rng, 1, 2)
    _affinity(case.subject)["podAntiAffinity"] = _pod_terms(case, rng, case.subject)


def repelled(case, rng):
    case.features.add("repelled")
    for pod in _neighbours(case, rng, 1, 2):
        _affinity(pod)["podAntiAffinity"] = _pod_terms(case, rng, pod)


def spread(case, rng):
    case.features.add("spread")
    _neighbours(case, rng, 0, 4)
    case.subject["spec"]["topologySpreadConstraints"] = [
        _constraint(case, rng, case.label(key))
        for key in rng.sample(["zone", "host"], rng.choice([1, 1, 2]))
    ]
    if len(case.nodes) > 1:  # the emptiest domain always passes, unless it cannot be used
        node = rng.choice(case.nodes)
        way = rng.choice(["full", "tainted", "unselected"])
        if way == "full":
            node["status"]["allocatable"]["pods"] = "0"
        elif way == "tainted":
            node["spec"]["taints"] = [{"key": "away", "effect": "NoSchedule"}]
        else:
            node["metadata"]["labels"]["away"] = "yes"
            term = {"matchExpressions": [{"key": "away", "operator": "DoesNotExist"}]}
            _affinity(case.subject)["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [term]}}


def _constraint(case, rng, key):
    rule = {
        "topologyKey": key,
        "maxSkew": rng.choice([1, 1, 1, 2]),
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": _selector(case, rng) if rng.random() < 0.9 else rng.choice([{}, None]),
    }
    if chance(rng, case, "min-domains", 0.35):
        rule["minDomains"] = rng.randint(1, 5)
    elif rng.random() < 0.1:
        rule["whenUnsatisfiable"] = "ScheduleAnyway"
    if chance(rng, case, "spread-policies", 0.6):
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            rule[policy] = rng.choice(["Honor", "Ignore"])
    selector = rule["labelSelector"]
    plain = selector is not None and "version" not in selector.get("matchLabels", {})
    if plain and chance(rng, case, "match-label-keys", 0.25):
        rule["matchLabelKeys"] = ["version"]
    return rule


SETUPS = {
    requests: 5,
    device_plugin: 1.5,
    pod_count: 1,
    host_ports: 2,
    taints: 1.5,
    cordon: 1,
    node_affinity: 1.5,
    pod_affinity: 2,
    anti_affinity: 2,
    repelled: 2,
    spread: 4,
}
"""With their weights."""
