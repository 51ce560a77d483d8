"""What a private head takes from pod templates, ConfigMaps and Secrets, seen without Ray."""

import base64
import os
from pathlib import Path

import pytest

from remora.api import BadRequest, TooLarge
from remora_plugins.rayjob.documents import read_documents
from remora_plugins.rayjob.manifests import read_manifests
from remora_plugins.rayjob.mounts import Mounts
from remora_plugins.rayjob.spec import Offer, Pod
from remora_plugins.rayjob.start_params import with_offer

CODE = {
    "kind": "ConfigMap",
    "metadata": {"name": "code"},
    "data": {"main.py": "open('/app/notes')", "notes": "plain", "empty": None},
    "binaryData": {"blob": base64.b64encode(b"\xff /app/notes").decode()},
}
KEYS = {
    "kind": "Secret",
    "metadata": {"name": "keys"},
    "data": {"user": base64.b64encode(b"ada").decode(), "word": "b2xk"},
    "stringData": {"word": "hush $(user) /app"},
}


def read(head=None, *documents, namespace=None, **cluster):
    spec = {"entrypoint": "true", "rayClusterSpec": {"headGroupSpec": head, **cluster}}
    metadata = {"name": "x", "namespace": namespace}
    rayjob = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}
    found = read_manifests([rayjob, *(documents or (CODE, KEYS))])
    return found.rayjobs[0].work.pod, found.notice


def group(volumes=None, **container):
    return {"template": {"spec": {"containers": [container], "volumes": volumes}}}


def mounting(*mounts):
    """Each is a volume, and where and how it is mounted."""
    return group(
        [{"name": f"v{n}", **volume} for n, (volume, _) in enumerate(mounts)],
        volumeMounts=[{"name": f"v{n}", **mount} for n, (_, mount) in enumerate(mounts)],
    )


def code(**fields):
    return {"configMap": {"name": "code", **fields}}


def code_at(path, key="notes", mount_path="/app", **mount):
    return mounting((code(items=[{"key": key, "path": path}]), {"mountPath": mount_path, **mount}))


def key_of(name, key, **fields):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "keys", "key": key, **fields}}}


def limited(**limits):
    return group(resources={"limits": limits})


def test_mounted_files_lie_in_the_clusters_directory_and_name_each_other_there(tmp_path):
    items = [{"key": "main.py", "path": "bin/run", "mode": 0o755}, {"key": "gone", "path": "gone"}]
    both = {
        "projected": {
            "sources": [code(items=[{"key": "notes", "path": "n"}]), {"secret": {"name": "keys"}}]
        }
    }
    head = mounting(
        ({"secret": {"secretName": "keys"}}, {"mountPath": "/app/empty", "subPath": "word"}),
        (code(), {"mountPath": "/app/"}),
        (code(items=items, optional=True), {"mountPath": "/opt/tools", "subPath": "bin"}),
        (both, {"mountPath": "/both"}),
    )
    pod, notice = read(head)

    for _ in range(2):
        Mounts(pod, tmp_path).write()

    root = tmp_path / "mounts"
    files = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    script = f"open('{root}/app/notes')".encode()
    assert {name: path.read_bytes() for name, path in files.items()} == {
        "app/main.py": script,
        "app/notes": b"plain",
        "app/blob": b"\xff /app/notes",
        "app/empty": b"hush $(user) /app",
        "opt/tools/run": script,
        "both/n": b"plain",
        "both/user": b"ada",
        "both/word": b"hush $(user) /app",
    }
    modes = [files[name].stat().st_mode & 0o777 for name in ("both/word", "opt/tools/run")]
    assert (modes, notice) == ([0o600, 0o700], None)


def test_only_a_whole_mount_path_is_replaced():
    mounts = Mounts(Pod(mount_paths=("/app", "/app/sub", "/etc/a.conf")), Path("/d"))
    others = (
        "/apple /app.py /app-2 /x/app ./app ~/app ${A}/app s3://app http://host/app /etc/axconf"
    )

    assert mounts.redirect(others) == others
    assert mounts.redirect("cd /app; x --in=/app/sub/a '/etc/a.conf' a:/app file:///app/b") == (
        "cd /d/mounts/app; x --in=/d/mounts/app/sub/a '/d/mounts/etc/a.conf' a:/d/mounts/app "
        "file:///d/mounts/app/b"
    )


def test_variables_follow_kubernetes_order_and_expansion():
    env = [
        {"name": "DB_user", "value": "$(DB_user)@db $(LATER) $$(DB_user) $HOME"},
        key_of("LATER", "word"),
        {"name": "BLANK"},
    ]

    pod, _ = read(group(env=env, envFrom=[{"prefix": "DB_", "secretRef": {"name": "keys"}}]))

    assert pod.env == {
        "DB_user": "ada@db $(LATER) $(DB_user) $HOME",
        "DB_word": "hush $(user) /app",
        "LATER": "hush $(user) /app",
        "BLANK": "",
    }


def test_what_is_not_in_the_file_or_would_cut_the_head_off_is_named_in_the_notice():
    head = mounting(
        ({"emptyDir": {}}, {"mountPath": "/tmp/ray"}),
        ({"configMap": {"name": "elsewhere"}}, {"mountPath": "/app"}),
    )
    head["template"]["spec"]["containers"][0] |= {
        "envFrom": [{"secretRef": {"name": "vault"}}],
        "env": [
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            key_of("MAYBE", "gone", optional=True),
            key_of("RAY_AUTH_TOKEN", "word"),
            {"name": "RAY_gcs_storage", "value": "rocksdb"},
        ],
    }
    head["template"]["spec"]["containers"].append({"name": "sidecar"})
    workers = [{"groupName": "w", "priority": 1, "rayStartParams": {"node-name": "w"}}]

    pod, notice = read(head | {"ingressOptions": {}}, tlsOptions={}, workerGroupSpecs=workers)

    assert (pod.env, pod.mount_paths) == ({}, ())
    assert notice == (
        "Ignored, because only Kubernetes can honour them: the ConfigMap 'code'; in the RayJob "
        "'x', rayClusterSpec.tlsOptions, headGroupSpec.ingressOptions, containers[1], "
        "volumeMounts.v0, volumeMounts.v1, envFrom.vault, env.IP, env.MAYBE, env.RAY_AUTH_TOKEN, "
        "env.RAY_gcs_storage, workerGroupSpecs.priority, workerGroupSpecs.rayStartParams.node-name."
    )


def test_a_config_map_is_the_last_of_its_name_in_the_rayjobs_namespace():
    def config_map(text, namespace):
        metadata = {"name": "code", "namespace": namespace}
        return {"kind": "ConfigMap", "metadata": metadata, "data": {"notes": text}}

    documents = [config_map("old", "a"), config_map("new", "a"), config_map("other", "b")]
    as_older_clients_send_it = {"kind": "ConfigMap", "metadata": {"name": "code"}}

    assert read(code_at("n"), *documents, namespace="a")[0].files["/app/n"].content == b"new"
    assert read(code_at("n"), as_older_clients_send_it)[0].files == {}


@pytest.mark.parametrize(
    ("head", "amounts"),
    [
        (limited(cpu="1500m", memory="1.5Gi"), {"CPU": 2, "memory": 3 * 2**29}),
        (limited(**{"nvidia.com/gpu": 2, "ephemeral-storage": "1G"}), {"GPU": 2}),
        (limited(**{"google.com/tpu": "4", "memory": "2e9"}), {"TPU": 4, "memory": 2 * 10**9}),
        (group(resources={"requests": {"cpu": 0.2, "memory": "1Gi"}}), {"CPU": 1}),
        (limited(cpu=8) | {"rayStartParams": {"num-cpus": "0"}}, {"CPU": 0}),
        (
            {
                "rayStartParams": {"num-cpus": "1", "num-gpus": "1", "resources": '{"old": 1}'},
                "resources": {"CPU": "3", "ssd": "500m"},
            },
            {"CPU": 3, "GPU": 1, "ssd": 0.5},
        ),
    ],
)
def test_resources_override_start_parameters_and_those_override_limits(head, amounts):
    assert read(head)[0].offer.amounts == amounts


def test_the_head_offers_what_all_groups_would_have():
    head = limited(memory="1G") | {"rayStartParams": {"num-cpus": "0", "labels": "zone=a"}}
    worker = limited(cpu=2, memory="1G")
    workers = [
        worker | {"replicas": 9, "maxReplicas": 2, "numOfHosts": 2, "labels": {"zone": "b"}},
        worker | {"minReplicas": 1, "resources": {"ssd": 1}, "labels": {"disk": "ssd"}},
        worker | {"replicas": 5, "suspend": True, "labels": {"asleep": "yes"}},
        worker | {"resources": {"GPU": 1}},
    ]

    fixed, notice = read(head, workerGroupSpecs=workers)
    scaling, _ = read(head, workerGroupSpecs=workers, enableInTreeAutoscaling=True)

    assert fixed.offer == Offer(
        amounts={"CPU": 10, "memory": 6 * 10**9, "ssd": 1}, labels={"zone": "a", "disk": "ssd"}
    )
    assert "labels.zone=b" in notice
    assert with_offer({"labels": "zone=a", "no-monitor": "true"}, scaling.offer) == {
        "no-monitor": "true",
        "num-cpus": "12",
        "num-gpus": "1",
        "memory": "7000000000",
        "resources": '{"ssd": 1.0}',
    }


def test_a_group_without_a_figure_has_the_whole_machine():
    pod, _ = read(limited(cpu=1, memory="1G"), workerGroupSpecs=[{"replicas": 1}])

    assert with_offer({}, pod.offer) == {"num-cpus": str(len(os.sched_getaffinity(0)))}


DOUBLING = [{"name": "A", "value": "x"}, *[{"name": "A", "value": "$(A)$(A)"}] * 40]
REFUSALS = [
    (code_at("../x"), "the path '../x' must lead down"),
    (code_at("/etc/x"), "the path '/etc/x' must lead down"),
    (code_at("."), "the path '.' must lead down"),
    (code_at("x" * 256), "over 255 bytes"),
    (code_at("x\0"), "NUL"),
    (code_at("x", subPath="../x"), "the subPath '../x' must lead down"),
    (code_at("x", subPath="y"), "nothing at the subPath 'y'"),
    (code_at("x", mount_path="/a/../../b"), "the mountPath"),
    (code_at("x", mount_path="/"), "the mountPath"),
    (code_at("x", key="gone"), "'code' has no key 'gone'"),
    (mounting(({"secret": {"secretName": "escaping"}}, {"mountPath": "/a"})), "the path '../up'"),
    (mounting((code(), {"mountPath": "/a"}), (code(), {"mountPath": "/a/notes/b"})), "both as a"),
    (group(envFrom=[{"secretRef": {"name": "plain"}}]), "not base64: 'word'"),
    (group(envFrom=[{"configMapRef": {"name": "code"}}]), "'blob' is not text"),
    (group(env=[key_of("A", "gone")]), "'keys' has no key 'gone'"),
    (group(env=[{"name": "A=B"}]), "cannot have the name"),
    (group(env=[{"name": "A", "value": "hush" * 2**15}]), "over 128 KiB"),
    (group(env=[{"name": "A", "value": ["hush"]}]), r"env\[0\].value"),
    (group(env=DOUBLING), "more than 8 MiB"),
    (limited(memory="2GB"), "'memory' is '2GB'"),
    ({"resources": {"CPU": -1}}, "must be a quantity"),
    ({"rayStartParams": {"resources": "ssd=1"}}, "must be JSON"),
    ({"rayStartParams": {"labels": "ssd"}}, "must be pairs"),
]


@pytest.mark.parametrize(("head", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_mistake_is_refused_with_its_cause_and_without_secrets(head, cause):
    plain = {"kind": "Secret", "metadata": {"name": "plain"}, "data": {"word": "hush!"}}
    escaping = {"kind": "Secret", "metadata": {"name": "escaping"}, "stringData": {"../up": "hush"}}

    with pytest.raises((BadRequest, TooLarge), match=cause) as refusal:
        read(head, CODE, KEYS, plain, escaping)

    assert "hush" not in str(refusal.value)


def test_a_request_is_no_limit_and_a_head_does_not_hide_its_workers_gpus():
    env = [{"name": "CUDA_VISIBLE_DEVICES", "value": ""}, {"name": "N", "value": 4}]
    head = group(env=env, resources={"requests": {"cpu": "200m"}})
    workers = [{"replicas": 4, **limited(**{"nvidia.com/gpu": 1})}]

    pod, notice = read(head, workerGroupSpecs=workers)

    assert (pod.env, "env.CUDA_VISIBLE_DEVICES" in notice) == ({"N": "4"}, True)
    assert with_offer({}, pod.offer)["num-cpus"] == str(len(os.sched_getaffinity(0)))
    assert [with_offer({}, pod.offer, n)["num-gpus"] for n in (None, 8, 1)] == ["4", "4", "1"]
    assert with_offer({"num-gpus": "2"}, pod.offer, 1)["num-gpus"] == "2"


def test_a_cron_job_that_an_earlier_client_only_names_is_ignored():
    _, notice = read(None, {"kind": "RayCronJob", "metadata": {"name": "nightly"}})

    assert "the RayCronJob 'nightly'" in notice


def test_a_value_without_quotes_stays_as_it_was_written():
    values = ["3.10", "022", "12:30", "NO", "on", "1_000", ".inf", "=", "2027-01-01"]
    entries = "".join(
        f"- name: V{n}\n  value: {value}\n  valueFrom:\n" for n, value in enumerate(values)
    )
    source = f"replicas: &n 2\nenv:\n{entries}- {{name: N, value: *n}}\n- {{name: E, value: }}"

    [written] = read_documents(source, "The file")

    pod, _ = read(group(env=written["env"]))
    assert (list(pod.env.values()), written["replicas"]) == ([*values, "2", ""], 2)
