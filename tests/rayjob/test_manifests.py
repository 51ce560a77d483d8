"""Reading manifests as users have them."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from remora.api import BadRequest
from remora_plugins.rayjob.documents import read_documents
from remora_plugins.rayjob.manifests import read_manifests
from remora_plugins.rayjob.spec import Condition, DeletionRule, Lifecycle, Offer, Pod, Work
from remora_plugins.rayjob.start_params import arguments

NIGHTLY = Path(__file__).with_name("nightly.yaml").read_text()
SELECTED = "clusterSelector: {a: b}"
PRIVATE = "rayClusterSpec: {}"


def read(source):
    found = read_manifests(read_documents(source, "The manifest"))
    return found.rayjobs, found.notice


def rayjob(*spec, metadata="{name: x}", version="v1"):
    head = f"apiVersion: ray.io/{version}\nkind: RayJob\nmetadata: {metadata}\n"
    return head + "\n  ".join(["spec:", "entrypoint: echo", *spec]) + "\n"


def with_params(params):
    return rayjob(f"rayClusterSpec: {{headGroupSpec: {{rayStartParams: {json.dumps(params)}}}}}")


def test_a_manifest_for_kubernetes_is_read_and_one_notice_lists_the_rest():
    [manifest], notice = read(NIGHTLY)

    assert manifest.work == Work(
        entrypoint='python score.py --title "Café night"',
        job_id="nightly-1",
        metadata={"day": "2024-03-01"},
        runtime_env={"env_vars": {"SINCE": "2024-01-01", "ON": "gpu"}},
        entrypoint_num_cpus=0.5,
        entrypoint_resources={"ssd": 1},
        active_deadline_seconds=600,
        ray_start_params={"num-gpus": "1", "no-monitor": "true", "resources": '{"ssd": 2}'},
        pod=Pod(offer=Offer(amounts={"GPU": 1, "ssd": 2}, all_cpus=True)),
    )
    assert manifest.lifecycle == Lifecycle(
        backoff_limit=2,
        shutdown_after_job_finishes=True,
        deletion_rules=(DeletionRule("DeleteCluster", Condition(ttl_seconds=30)),),
    )
    assert notice == (
        "Ignored, because only Kubernetes can honour them: the ConfigMap 'nightly-code'; in the "
        "RayJob 'nightly', metadata.namespace, submissionMode, rayClusterSpec.rayVersion, "
        "containers[0].image, rayStartParams.dashboard-host, rayStartParams.metrics-export-port, "
        "rayStartParams.node-ip-address, workerGroupSpecs.template (except its resources)."
    )


def test_the_way_that_a_file_was_saved_changes_nothing():
    as_list = {"kind": "List", "items": read_documents(NIGHTLY, "")}
    windows = NIGHTLY.replace("\n", "\r\n")

    for source in (
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        json.dumps(as_list, indent="\t"),
        yaml.safe_dump(as_list),
    ):
        assert read(source) == read(NIGHTLY)


def test_the_older_version_has_its_runtime_env_in_base64():
    encoded = base64.b64encode(b'{"pip": ["six"]}').decode()

    [manifest], notice = read(rayjob(SELECTED, f"runtimeEnv: {encoded}", version="v1alpha1"))

    assert (manifest.work.runtime_env, notice) == ({"pip": ["six"]}, None)


def test_a_generated_name_is_new_each_time():
    source = rayjob(SELECTED, metadata="{generateName: run-}")

    first, second = read(f"{source}---\n{source}")[0]

    assert first.name[:4] == second.name[:4] == "run-"


def test_the_older_deletion_strategy_has_a_rule_for_each_ending():
    strategy = "{onSuccess: {policy: DeleteCluster}, onFailure: {policy: DeleteNone}}"

    [manifest], _ = read(rayjob(PRIVATE, f"deletionStrategy: {strategy}"))

    assert manifest.lifecycle.deletion_rules == (
        DeletionRule("DeleteCluster", Condition(job_status="SUCCEEDED")),
        DeletionRule("DeleteNone", Condition(job_status="FAILED")),
    )


def test_the_oldest_deletion_policy_holds_for_any_ending():
    [manifest], _ = read(rayjob(PRIVATE, "deletionPolicy: DeleteSelf"))

    assert manifest.lifecycle.deletion_rules == (DeletionRule("DeleteSelf", Condition()),)


def test_without_an_entrypoint_the_submitters_arguments_give_the_job():
    args = ["--runtime-env-json", '{"pip": ["six"]}', "--", "python", "a b.py"]
    submitter = json.dumps({"spec": {"containers": [{"args": args}]}})
    source = rayjob(SELECTED, f"submitterPodTemplate: {submitter}")

    [manifest], _ = read(source.replace("entrypoint: echo", ""))

    assert manifest.work.entrypoint == "python 'a b.py'"
    assert manifest.work.runtime_env == {"pip": ["six"]}


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"resources": '{"a": 1}'}, ['--resources={"a": 1}']),
        ({"resources": "'{\"a b\": 1}'"}, ['--resources={"a b": 1}']),
        ({"node-name": "a; touch b --port=1"}, ["--node-name=a; touch b --port=1"]),
        ({"num-cpus": 0, "no-monitor": True}, ["--num-cpus=0", "--no-monitor"]),
        ({"no-monitor": "false", "include-log-monitor": False}, ["--include-log-monitor=false"]),
        ({"temp-dir": "/", "head": "false", "port": "1", "disable-usage-stats": "false"}, []),
    ],
)
def test_each_start_parameter_is_one_argument(params, words):
    [manifest], _ = read(with_params(params))

    assert arguments(manifest.work.ray_start_params) == ["--node-ip-address=127.0.0.1", *words]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
RULES = "deletionStrategy: {deletionRules: [{policy: DeleteSelf, condition: {%s}}]}"
REFUSALS = [
    ("", "no document of kind: RayJob"),
    ("just text", "no 'kind'"),
    ("a: [", "not YAML on line 1"),
    (b"kind: caf\xe9", "not UTF-8"),
    ("a: !!python/object/apply:os.getpid []", "not YAML on line 1"),
    ("a: !!bool perhaps", "a value that JSON cannot"),
    ("a: .nan", "a value that JSON cannot"),
    ("&a [*a]", "nested too deeply"),
    (BOMB, "too large"),
    (rayjob(SELECTED) * 2, "line 7: the key 'apiVersion' appears twice"),
    (f"{rayjob(SELECTED)}---\n" * 2, "two RayJobs named 'x'"),
    (f"{rayjob(SELECTED, 'jobId: j', metadata='{generateName: x}')}---\n" * 2, "the jobId 'j'"),
    (rayjob(SELECTED, version="v2"), "'apiVersion'"),
    (rayjob(SELECTED, metadata="{name: ../x}"), "lower-case letters"),
    (rayjob(SELECTED, metadata="{}"), "lacks the key 'name'"),
    (rayjob(), "needs a rayClusterSpec or a clusterSelector"),
    (rayjob(PRIVATE, "backofLimit: 1"), "did you mean 'backoffLimit'"),
    (rayjob(PRIVATE, "activeDeadlineSeconds: 0"), "'activeDeadlineSeconds'"),
    (rayjob(PRIVATE, "ttlSecondsAfterFinished: 5"), "needs shutdownAfterJobFinishes"),
    (rayjob(PRIVATE, "suspend: true"), "needs shutdownAfterJobFinishes"),
    (rayjob(SELECTED, "suspend: true"), "does not go with clusterSelector"),
    (rayjob(SELECTED, "backoffLimit: 1"), "does not go with clusterSelector"),
    (rayjob(SELECTED, "submissionMode: InteractiveMode"), "InteractiveMode"),
    (rayjob(SELECTED, "runtimeEnv: '{}'"), "not base64"),
    (rayjob(SELECTED, "runtimeEnv: e30=", "runtimeEnvYAML: 'a: b'"), "keep one"),
    (rayjob(SELECTED, "runtimeEnvYAML: '- a'"), "must hold keys"),
    (rayjob(SELECTED, "entrypointResources: '{\"a\": -1}'"), "entrypointResources"),
    (rayjob(PRIVATE, RULES % ""), "either jobStatus or"),
    (rayjob(PRIVATE, RULES % "jobStatus: FAILED", "shutdownAfterJobFinishes: true"), "neither"),
    (with_params({"port=1 x": "1"}), "is not a flag"),
    (with_params({"node-name": "a\0"}), "NUL"),
]


@pytest.mark.parametrize(("source", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_mistake_is_refused_with_its_cause(source, cause):
    with pytest.raises(BadRequest, match=cause):
        read(source)
