import pytest

from extender.core.membership import DomainRule
from extender.records.gangs import check_gang_by, pinned_by_kueue, read_gang

GPU = "nvidia.com/gpu"
CLIQUE = "nvidia.com/gpu.clique"
BY, SIZE = "fabricfit.io/gang-by", "fabricfit.io/gang-size"
DOMAIN, SEGMENT = "fabricfit.io/gang-domain", "fabricfit.io/gang-segment"
INDEX, ORDINAL = "batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index"
LWS = "leaderworkerset.sigs.k8s.io"

OURS = {"fabricfit.io/gang": "train", SIZE: "3"}
KUEUE = {"kueue.x-k8s.io/pod-group-name": "job", "kueue.x-k8s.io/pod-group-total-count": "4"}
FAST = {"kueue.x-k8s.io/pod-group-fast-admission": "true"}
SERVING = {"kueue.x-k8s.io/pod-group-serving": "true"}
WORKLOAD = {"kueue.x-k8s.io/workload": "job-j-1f2e3", "kueue.x-k8s.io/podset": "main"}
TOPOLOGY = {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}
COSCHEDULING = {"scheduling.x-k8s.io/pod-group": "mpi"}
VOLCANO = {"scheduling.k8s.io/group-name": "mpi"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/jobset-uid": "77"}
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": CLIQUE}
RAY = {"ray.io/cluster": "ray", "ray.io/group": "gpu", "ray.io/worker-group-replica-index": "0"}
MULTI_HOST = RAY | {"ray.io/worker-group-replica-name": "gpu-x7k2p"}
EVERY_KIND = ["owner", "kueue", "ray", "kubeflow", "jobset"]


def gang_of(annotations, labels=None, *, owner=None, uid="42", infer=(), resource=GPU, **spec):
    metadata = {"namespace": "ml", "name": "p", "labels": labels, "annotations": annotations}
    if owner:
        metadata["ownerReferences"] = [{"kind": owner, "name": "j", "uid": uid, "controller": True}]
    return read_gang({"metadata": metadata, "spec": spec}, infer, resource)


def lws(worker, size=2):
    names = {f"{LWS}/name": "llm", f"{LWS}/group-index": "2", f"{LWS}/worker-index": str(worker)}
    return names | {f"{LWS}/size": str(size)}


@pytest.mark.parametrize(
    ("stated", "key", "former_key", "size", "leader"),
    [
        (OURS, "ml/train", None, 3, False),
        ({key: f" {value}\n" for key, value in OURS.items()}, "ml/train", None, 3, False),
        (KUEUE | OURS, "ml/train", None, 3, False),
        (KUEUE | {SIZE: "9"}, "ml/kueue/job", "ml/job", 4, False),
        (KUEUE | FAST, "ml/kueue/job", "ml/job", 4, True),
        (KUEUE | SERVING, "ml/kueue/job", "ml/job", 4, False),
        (lws(0) | KUEUE | SERVING, "ml/leaderworkerset/llm-2", "ml/llm-2", 2, True),
        (lws(1), "ml/leaderworkerset/llm-2", "ml/llm-2", 2, False),
        (COSCHEDULING | VOLCANO, "ml/coscheduling/mpi", "ml/mpi", None, False),
        (COSCHEDULING | {SIZE: "8"}, "ml/coscheduling/mpi", "ml/mpi", 8, False),
    ],
)
@pytest.mark.parametrize("resource", [GPU, ""])
def test_the_first_conventions_keep_their_members_sizes_and_one_domain(
    stated, key, former_key, size, leader, resource
):
    gang = gang_of(stated, resource=resource)
    assert (gang.key, gang.former_key, gang.size, gang.leader) == (key, former_key, size, leader)
    assert gang.domain is DomainRule.REQUIRED
    assert gang.counts_succeeded
    assert gang == gang_of({}, stated, resource=resource)
    assert gang == gang_of(stated, owner="Job", infer=EVERY_KIND, resource=resource)


@pytest.mark.parametrize(
    ("stated", "options"),
    [
        ({}, {"owner": "Job"}),
        (JOBSET | MULTI_HOST | WORKLOAD, {"owner": "Job"}),
        (lws(0, size=1), {}),
        ({"fabricfit.io/gang": " ", BY: ""}, {}),
        (OURS | {BY: " None"}, {"owner": "Job", "infer": EVERY_KIND}),
        ({}, {"owner": "ReplicaSet", "infer": EVERY_KIND}),
        ({}, {"owner": "Job", "infer": EVERY_KIND, "resource": ""}),
        ({BY: "owner"}, {"owner": "Job", "resource": ""}),
        (RAY | {BY: "ray"}, {}),
        ({"ray.io/node-type": "head", BY: "ray"}, {}),
    ],
)
def test_these_pods_are_in_no_gang(stated, options):
    assert gang_of(stated, **options) is None


@pytest.mark.parametrize("infer", [(), EVERY_KIND])
def test_a_stateful_set_under_kueue_is_a_gang_only_if_it_asks(infer):
    stated = KUEUE | FAST | SERVING | WORKLOAD
    assert gang_of(stated, owner="StatefulSet", infer=infer) is None
    assert gang_of(stated | {BY: "kueue"}, owner="StatefulSet", infer=infer).size == 4


@pytest.mark.parametrize(
    ("stated", "kind", "key"),
    [
        ({}, "owner", "ml/owner/job/j@42"),
        (JOBSET, "jobset", "ml/jobset/set@77"),
        (JOBSET | EXCLUSIVE, "jobset", "ml/owner/job/j@42"),
        (MULTI_HOST, "ray", "ml/ray/ray/gpu-x7k2p"),
        (WORKLOAD, "kueue", "ml/kueue/workload/job-j-1f2e3"),
        (WORKLOAD | JOBSET, "kueue", "ml/jobset/set@77"),
        (WORKLOAD | {"kueue.x-k8s.io/workload-slice-name": "a"}, "kueue", "ml/owner/job/j@42"),
        ({"kueue.x-k8s.io/podset": "main"}, "kueue", "ml/owner/job/j@42"),
        ({"app": "a", "run": "7"}, " Labels: run, app,", "ml/labels/app=a,run=7"),
    ],
)
def test_a_gang_is_the_same_whether_it_is_asked_for_or_inferred(stated, kind, key):
    asked = gang_of(stated | OURS | {BY: kind, SIZE: ""}, owner="Job")
    inferred = gang_of(stated, owner="Job", infer=[check_gang_by(kind)])
    for gang in (asked, inferred):
        assert (gang.key, gang.size, gang.problem) == (key, None, None)
        assert not gang.counts_succeeded
    sized = gang_of(stated | {BY: kind, SIZE: "6"}, owner="Job", resource="")
    assert (sized.key, sized.size, sized.counts_succeeded) == (key, 6, True)


def test_inference_tries_the_most_particular_kind_first():
    assert gang_of(JOBSET, owner="Job", infer=EVERY_KIND).source == "jobset"
    assert gang_of(MULTI_HOST | WORKLOAD, infer=EVERY_KIND).source == "ray"
    assert gang_of(JOBSET | {"app": "a"}, infer=[*EVERY_KIND, "labels:app"]).source == "labels"


def test_a_declared_group_is_a_gang_that_prefers_one_domain():
    volcano = gang_of({"scheduling.volcano.sh/group-name": "mpi"})
    native = gang_of({}, schedulingGroup={"podGroupName": "mpi"})
    assert volcano == gang_of(VOLCANO)
    assert (volcano.key, native.key) == ("ml/volcano/mpi", "ml/kubernetes/mpi")
    assert volcano.domain is native.domain is DomainRule.PREFERRED
    assert gang_of(VOLCANO | {"scheduling.volcano.sh/group-min-member": "5"}).size == 5


def test_no_two_conventions_or_runs_share_a_name():
    gangs = [
        gang_of(lws(1)),
        gang_of(KUEUE | {"kueue.x-k8s.io/pod-group-name": "llm-2"}),
        gang_of({"scheduling.x-k8s.io/pod-group": "llm-2"}),
        gang_of({"scheduling.k8s.io/group-name": "llm-2"}),
        gang_of({}, schedulingGroup={"podGroupName": "llm-2"}),
        gang_of({"fabricfit.io/gang": "llm-2"}),
        gang_of({BY: "owner"}, owner="Job"),
        gang_of({BY: "owner"}, owner="Job", uid="43"),
        gang_of({BY: "owner"}, owner="StatefulSet"),
        gang_of({BY: "typo"}),
        *(gang_of({BY: "labels:a,b", "a": "x" * 600, "b": last}) for last in "12"),
    ]
    lookalikes = [gang_of({"fabricfit.io/gang": gang.key.removeprefix("ml/")}) for gang in gangs]
    keys = [gang.key for gang in gangs + lookalikes]
    assert [key for key in keys if keys.count(key) > 1] == ["ml/llm-2"] * 2


@pytest.mark.parametrize(
    ("stated", "owner", "leads"),
    [
        ({ORDINAL: "0"}, "StatefulSet", True),
        ({ORDINAL: "1"}, "StatefulSet", False),
        (lws(1) | {ORDINAL: "0"}, "StatefulSet", False),
        (lws(0) | {ORDINAL: "2"}, "StatefulSet", True),
        (EXCLUSIVE | {INDEX: "0"}, "Job", True),
        (EXCLUSIVE | {INDEX: "1"}, "Job", False),
        (EXCLUSIVE | {INDEX: "0", "alpha.jobset.sigs.k8s.io/node-selector": "true"}, "Job", False),
        ({INDEX: "0"}, "Job", False),
    ],
)
def test_a_pod_leads_if_the_others_may_wait_for_it(stated, owner, leads):
    assert gang_of(OURS | stated, owner=owner).leader == leads


SUBGROUP = {f"{LWS}/subgroup-size": "2", f"{LWS}/subgroup-index": "1"}
RANK = {"containers": [{"env": [{"name": "PET_NODE_RANK", "value": "4"}]}]}


@pytest.mark.parametrize(
    ("stated", "options", "expected"),
    [
        (OURS | {DOMAIN: " Preferred"}, {}, ("preferred", None, None)),
        (VOLCANO | {DOMAIN: "required"}, {}, ("required", None, None)),
        (OURS | {DOMAIN: "none", SEGMENT: "4", INDEX: "3"}, {}, ("none", 0, 4)),
        (OURS | {SEGMENT: "4", INDEX: "4"}, {}, ("preferred", 1, 4)),
        (OURS | {SEGMENT: "4"}, {"resource": ""}, ("preferred", None, 4)),
        (lws(5) | {SEGMENT: "2", ORDINAL: "0"}, {}, ("preferred", 2, 2)),
        (
            OURS | {SEGMENT: "4", "training.kubeflow.org/replica-index": "3"},
            {"owner": "PyTorchJob", **RANK},
            ("preferred", 1, 4),
        ),
        (lws(2) | SUBGROUP, {}, ("preferred", 1, 2)),
        (lws(2) | SUBGROUP | {f"{LWS}/exclusive-topology": "zone"}, {}, ("preferred", 1, 2)),
        (lws(2) | SUBGROUP | {f"{LWS}/exclusive-topology": CLIQUE}, {}, ("required", 1, 2)),
        (JOBSET | EXCLUSIVE | {BY: "jobset"}, {"owner": "Job"}, ("required", None, None)),
        (KUEUE | TOPOLOGY, {}, ("preferred", None, None)),
        (lws(2) | SUBGROUP | TOPOLOGY | {DOMAIN: "required"}, {}, ("preferred", None, None)),
        (OURS | TOPOLOGY | {DOMAIN: "none"}, {}, ("none", None, None)),
    ],
)
def test_the_domain_rule_and_the_segment(stated, options, expected):
    gang = gang_of(stated, **options)
    assert (gang.domain, gang.segment, gang.segment_size) == expected


def test_the_jobs_of_a_jobset_share_no_segment():
    stated = JOBSET | {BY: "jobset", SEGMENT: "2"}
    segments = {
        gang_of(stated | {"jobset.sigs.k8s.io/job-global-index": job, INDEX: index}).segment
        for job in "012"
        for index in "0123"
    }
    assert len(segments) == 6


@pytest.mark.parametrize(
    ("stated", "told"),
    [
        *(
            (OURS | {SIZE: size}, f"bad size on pod p; set {SIZE} to the number of pods")
            for size in ["0", "-2", "two", "2.5", "²", "9" * 5000]
        ),
        (lws(0, size="x"), f"set {LWS}/size to"),
        (OURS | {DOMAIN: "yes"}, f"has {DOMAIN} 'yes'; set it to required, preferred or none"),
        (OURS | {SEGMENT: "0", INDEX: "1"}, f"has {SEGMENT} '0'; set it to the number of pods"),
        (OURS | {SEGMENT: "4"}, "no index; give a Job completionMode: Indexed"),
        ({BY: "job" * 9000}, "set it to none, jobset, kubeflow, kueue, owner, ray or labels:KEY"),
        ({BY: "labels:"}, f"has {BY} 'labels:'"),
        ({BY: "owner"}, "lacks a controller"),
        ({BY: "labels:app"}, "lacks one of those labels"),
        ({BY: "ray", "ray.io/cluster": "ray"}, "RayMultiHostIndexing"),
    ],
)
def test_a_wrong_annotation_is_neither_guessed_at_nor_taken_for_no_gang(stated, told):
    problem = gang_of(stated).problem
    assert told in problem
    assert len(problem) < 300


@pytest.mark.parametrize("text", ["none", "jobs", "owner:x", "labels", ""])
def test_only_a_way_to_find_gangs_can_be_inferred(text):
    with pytest.raises(ValueError, match="use jobset, kubeflow, kueue, owner, ray or labels"):
        check_gang_by(text)


@pytest.mark.parametrize(("value", "asks"), [("true", True), ("True ", True), ("false", False)])
def test_a_gang_of_any_convention_may_ask_for_a_partition(value, asks):
    assert gang_of(KUEUE | {"fabricfit.io/own-partition": value}).own_partition == asks


@pytest.mark.parametrize(
    ("annotations", "label", "pinned"),
    [
        (WORKLOAD | TOPOLOGY, "kubernetes.io/hostname", True),
        (WORKLOAD | TOPOLOGY, CLIQUE, False),
        (WORKLOAD, "kubernetes.io/hostname", False),
    ],
)
def test_a_pin_is_kueue_s_only_under_its_topology_aware_scheduling(annotations, label, pinned):
    obj = {"metadata": {"annotations": annotations}, "spec": {"nodeSelector": {label: "a"}}}
    assert pinned_by_kueue(obj) == pinned
