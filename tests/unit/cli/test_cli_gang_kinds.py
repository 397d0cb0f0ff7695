"""`makeway explain -f` on the kinds whose pods run together."""

import pytest

from tests.unit.cli.test_cli_manifests import codes, explain, manifest, policy, template, victims

GPUS = template(2)
NO_GPU = template(resourceClaims=None)


def leader_worker_set(size, **fields):
    spec = {"replicas": 3, "leaderWorkerTemplate": {"size": size, "workerTemplate": GPUS, **fields}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec=spec)


def job_set(replicas, **job):
    jobs = [{"name": "w", "replicas": replicas, "template": {"spec": {"template": GPUS, **job}}}]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", spec={"replicatedJobs": jobs})


def kubeflow(kind, field, workers, version="v1"):
    roles = {"Launcher": {"template": NO_GPU}, "Worker": {"replicas": workers, "template": GPUS}}
    return manifest(f"kubeflow.org/{version}", kind, spec={field: roles})


def ray(kind="RayCluster", field=None, **group):
    groups = [{"groupName": "g", "template": GPUS, **group}]
    spec = {"headGroupSpec": {"template": NO_GPU}, "workerGroupSpecs": groups}
    return manifest("ray.io/v1", kind, spec={field: spec} if field else spec)


def ray_cron_job(job):
    return manifest("ray.io/v1", "RayCronJob", spec={"jobTemplate": job["spec"]})


KINDS = {
    "lws": (leader_worker_set, 0),
    "lws-leader": (lambda n: leader_worker_set(n + 1, leaderTemplate=NO_GPU), 1),
    "jobset": (job_set, 0),
    "jobset-parallel": (lambda n: job_set(1, parallelism=99, completions=n), 0),
    "mpi": (lambda n: kubeflow("MPIJob", "mpiReplicaSpecs", n, "v2beta1"), 1),
    "pytorch": (lambda n: kubeflow("PyTorchJob", "pytorchReplicaSpecs", n), 1),
    "tf": (lambda n: kubeflow("TFJob", "tfReplicaSpecs", n), 1),
    "ray": (lambda n: ray(replicas=99, maxReplicas=n), 1),
    "ray-job": (lambda n: ray("RayJob", "rayClusterSpec", minReplicas=n), 1),
    "ray-cron-job": (lambda n: ray_cron_job(ray("RayJob", "rayClusterSpec", replicas=n)), 1),
    "ray-service": (lambda n: ray("RayService", "rayClusterConfig", replicas=1, numOfHosts=n), 1),
}
ANY_BUDGET = policy(protect=[{"allowDisruptionByPriorityGreaterThanOrEqual": 1}])


@pytest.mark.parametrize("kind", KINDS)
def test_room_is_made_for_all_members_or_for_none(kind):
    make, without_gpu = KINDS[kind]

    all_eight_gpus, too_many = explain(make(4), ANY_BUDGET), explain(make(5), ANY_BUDGET)

    subject = all_eight_gpus.json["subject"]
    assert (subject["kind"], subject["name"], subject["priority"]) == (make(4)["kind"], "new", 1000)
    assert victims(all_eight_gpus) == ["notebook", "sweep", "train-a", "train-b"]
    assert len(all_eight_gpus.json["placements"]) == 4 + without_gpu
    assert (too_many.json["outcome"], victims(too_many)) == ("Blocked", [])


@pytest.mark.parametrize(("nodes", "outcome"), [(2, "Fits"), (200, "Blocked")])
def test_a_train_job_is_read_without_its_runtime(nodes, outcome):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {"cpu": 1}}}

    ran = explain(manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", spec={"trainer": trainer}))

    assert ran.json["outcome"] == outcome
    assert len(ran.json["placements"]) == (nodes if outcome == "Fits" else 0)
    assert any(note.startswith("Only numNodes and resourcesPerNode") for note in ran.json["notes"])


GUEST = manifest("ray.io/v1", "RayJob", spec={"clusterSelector": {"ray.io/cluster": "new"}})


@pytest.mark.parametrize("guest", [GUEST, ray_cron_job(GUEST)], ids=lambda guest: guest["kind"])
def test_a_ray_job_on_another_cluster_leaves_the_answer_to_that_cluster(guest):
    together, alone = explain(guest, ray(replicas=1)), explain(guest)

    assert (together.json["subject"]["kind"], victims(together)) == ("RayCluster", ["train-a"])
    assert "creates no workers" in together.json["notes"][-1]
    assert (alone.status, "clusterSelector names another RayCluster" in alone.err) == (1, True)


def test_it_says_when_the_pods_would_not_be_a_gang_once_applied():
    label = "jobset.sigs.k8s.io/jobset-name"

    assert f"`groupBy: [{label}]`" in explain(job_set(2)).json["notes"][0]
    assert explain(job_set(2), grouping(label)).json["notes"] == []
    assert explain(leader_worker_set(2)).json["notes"] == [
        "This is the answer for one group. It asks for 3."
    ]


@pytest.mark.parametrize("alone", [leader_worker_set(1), job_set(1)], ids=["lws", "jobset"])
def test_a_gang_of_one_is_a_pod(alone):
    assert victims(explain(alone)) == ["train-a"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (leader_worker_set("8"), "`spec.leaderWorkerTemplate.size` is not a whole number"),
        (leader_worker_set(0), "size` must be 1 or more"),
        (leader_worker_set(10**12), "more than 5,000 members"),
        (job_set(-1), "`spec.replicatedJobs[0].replicas` is not a whole number"),
        (job_set(1, template=None), "spec.replicatedJobs[0].template.spec.template.spec is miss"),
        (manifest("trainer.kubeflow.org/v1alpha1", "TrainJob"), "its runtime is not read"),
        (job_set(0), "it describes no pod"),
        (manifest("kubeflow.org/v1", "TFJob"), "it describes no pod"),
        (manifest("jobset.x-k8s.io/v1", "JobSet", spec={"replicatedJobs": [1]}), "not a list of"),
        (ray("RayJob"), "spec.rayClusterSpec.headGroupSpec.template.spec is missing"),
        (ray(replicas=1, template=template(priority="absent")), "PriorityClass absent is neither"),
    ],
)
def test_a_fault_is_one_line_with_its_place(given, cause):
    ran = explain(given)

    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert cause in ran.err


IN_GROUP = {**GPUS, "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}


def pod_group(minimum):
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": minimum})


def job(pods, pod_template=GPUS, name="new", **labels):
    made = manifest("batch/v1", "Job", name, spec={"parallelism": pods, "template": pod_template})
    made["metadata"]["labels"] = labels
    return made


def grouping(label):
    return policy(name="groups", protect=[{"groupBy": [label]}])


NAMED_GANGS = {
    "podgroup": lambda n: [job(n, IN_GROUP), pod_group(n)],
    "podgroup-not-yet-there": lambda n: [job(n, IN_GROUP)],
    "two-jobs": lambda n: [job(1, IN_GROUP, "chief"), job(n - 1, IN_GROUP), pod_group(n)],
    "pods": lambda n: [manifest("v1", "Pod", f"p{i}", spec=GPUS["spec"]) for i in range(n)],
    "job-name": lambda n: [job(n), grouping("batch.kubernetes.io/job-name")],
    "job-uid": lambda n: [job(n), grouping("batch.kubernetes.io/controller-uid")],
    "kueue": lambda n: [job(n, **{"kueue.x-k8s.io/queue-name": "q"})],
}


@pytest.mark.parametrize("kind", NAMED_GANGS)
def test_plain_kinds_whose_pods_are_a_gang_are_answered_for_whole(kind):
    def answer(pods):
        given = NAMED_GANGS[kind](pods)
        for each in given:
            if each["kind"] == "Pod":
                each["metadata"] |= IN_GROUP["metadata"]
        return explain(*given, ANY_BUDGET)

    all_eight_gpus, too_many = answer(4), answer(5)

    assert victims(all_eight_gpus) == ["notebook", "sweep", "train-a", "train-b"]
    assert len(all_eight_gpus.json["placements"]) == 4
    assert (too_many.json["outcome"], victims(too_many)) == ("Blocked", [])


def test_the_pod_group_in_the_input_says_whether_and_when_it_is_a_gang():
    no_gang, short = (explain(job(2, IN_GROUP), pod_group(minimum)) for minimum in (1, 3))

    assert no_gang.json["notes"][-1] == "This is the answer for one pod. It asks for 2."
    assert codes(short) == ["Incomplete"]


def test_replicas_that_differ_in_the_label_are_no_gang():
    replicas = manifest("apps/v1", "StatefulSet", spec={"replicas": 9, "template": GPUS})

    assert victims(explain(replicas, grouping("apps.kubernetes.io/pod-index"))) == ["train-a"]


@pytest.mark.parametrize(("status", "members"), [("Complete", 1), ("Ready", 7)])
def test_jobs_that_run_in_turn_need_no_room_at_once(status, members):
    def step(name, pods, pod_template, after=None):
        spec = {"parallelism": pods, "template": pod_template}
        depends = [{"name": after, "status": status}] if after else None
        return {"name": name, "template": {"spec": spec}, "dependsOn": depends}

    steps = [step("load", 3, NO_GPU), step("fit", 1, GPUS, "load"), step("save", 3, NO_GPU, "fit")]
    ran = explain(manifest("jobset.x-k8s.io/v1alpha2", "JobSet", spec={"replicatedJobs": steps}))

    assert victims(ran) == ["train-a"]
    assert (len(ran.json["placements"]) or 1) == members
    assert ("Before or after it: load, save." in str(ran.json["notes"])) == (status == "Complete")


def test_a_launcher_without_a_class_is_named_as_what_lowers_the_gang():
    given = kubeflow("MPIJob", "mpiReplicaSpecs", 2)
    given["spec"]["mpiReplicaSpecs"]["Launcher"] = {"template": template(priority=None)}

    ran = explain(given)

    assert (ran.json["outcome"], ran.json["subject"]["priority"]) == ("Blocked", 0)
    assert "lowest member: 0, that of new-launcher-new-0" in ran.json["notes"][-1]


def test_a_pod_that_no_policy_matches_is_not_said_to_match_a_dry_run():
    ran = explain(job(1, template(priority=None, schedulerName="volcano")))

    assert (codes(ran), ran.json["notes"]) == (["OtherScheduler"], [])
