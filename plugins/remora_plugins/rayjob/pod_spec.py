"""The fields of a Kubernetes pod that mean something to a private head."""

import msgspec

from remora_plugins.rayjob.spec import Camel

Quantity = str | int | float


class Reference(Camel, frozen=True):
    """Names a ConfigMap or a Secret."""

    name: str = ""
    optional: bool = False


class KeyReference(Reference, frozen=True):
    key: str = ""


class EnvVarSource(Camel, frozen=True):
    config_map_key_ref: KeyReference | None = None
    secret_key_ref: KeyReference | None = None


class EnvVar(Camel, frozen=True):
    name: str
    value: str | bool | int | float = ""
    value_from: EnvVarSource | None = None


class EnvFromSource(Camel, frozen=True):
    prefix: str = ""
    config_map_ref: Reference | None = None
    secret_ref: Reference | None = None


class KeyToPath(Camel, frozen=True):
    key: str
    path: str
    mode: int | None = None


class Projection(Reference, frozen=True):
    secret_name: str = ""
    items: tuple[KeyToPath, ...] = ()
    default_mode: int | None = None


class VolumeSource(Camel, frozen=True):
    config_map: Projection | None = None
    secret: Projection | None = None


class ProjectedVolume(Camel, frozen=True):
    sources: tuple[VolumeSource, ...] = ()
    default_mode: int | None = None


class Volume(VolumeSource, frozen=True):
    name: str = ""
    projected: ProjectedVolume | None = None


class VolumeMount(Camel, frozen=True):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""


class Requirements(Camel, frozen=True):
    limits: dict[str, Quantity] = msgspec.field(default_factory=dict)
    requests: dict[str, Quantity] = msgspec.field(default_factory=dict)


class Container(Camel, frozen=True):
    name: str = ""
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[EnvFromSource, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    resources: Requirements = Requirements()


class PodSpec(Camel, frozen=True):
    containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()

    @property
    def ray_container(self) -> Container:
        return self.containers[0] if self.containers else Container()


class PodTemplate(Camel, frozen=True):
    spec: PodSpec = PodSpec()
