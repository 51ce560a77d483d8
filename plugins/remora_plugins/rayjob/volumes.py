"""From the head's `volumeMounts` to the files that its container would see."""

from pathlib import PurePosixPath

from msgspec.structs import replace

from remora.api import BadRequest
from remora_plugins.rayjob.config_data import ConfigData, Kind
from remora_plugins.rayjob.pod_spec import KeyToPath, PodSpec, Volume, VolumeSource
from remora_plugins.rayjob.spec import File

_ROOT = PurePosixPath("/")
_MAX_PATH_BYTES = 255

Files = dict[PurePosixPath, File]


def read_mounts(pod: PodSpec, data: ConfigData) -> tuple[list[str], dict[str, File], list[str]]:
    """Return the mount paths, the files by their paths, and the names of what is left out."""
    volumes = {volume.name: volume for volume in pod.volumes}
    mounted: dict[PurePosixPath, Files] = {}
    ignored = []
    for mount in pod.ray_container.volume_mounts:
        volume = volumes.get(mount.name)
        content = _content(volume, data) if volume and not mount.sub_path_expr else None
        if content is None:
            ignored.append(f"volumeMounts.{mount.name}")
            continue
        target = _ROOT / _relative(mount.mount_path.lstrip("/"), "mountPath")
        source = _relative(mount.sub_path, "subPath", may_be_empty=True)
        mounted[target] = {
            target / path.relative_to(source): file
            for path, file in content.items()
            if path.is_relative_to(source)
        }
        if source.parts and content and not mounted[target]:
            raise BadRequest(
                f"the volume {mount.name[:80]!r} has nothing at the subPath {mount.sub_path[:80]!r}"
            )
    files = {str(path): file for path, file in _visible(mounted).items()}
    return [*map(str, sorted(mounted))], files, ignored


def _content(volume: Volume, data: ConfigData) -> Files | None:
    """Return None unless all of the volume comes from the manifest."""
    sources = volume.projected.sources if volume.projected else (volume,)
    default_mode = volume.projected.default_mode if volume.projected else None
    content: Files = {}
    for source in sources:
        if (files := _projected(source, default_mode, data)) is None:
            return None
        content |= files
    return content


def _projected(source: VolumeSource, default_mode: int | None, data: ConfigData) -> Files | None:
    if (projection := source.config_map or source.secret) is None:
        return None
    kind: Kind = "ConfigMap" if source.config_map else "Secret"
    name = projection.secret_name or projection.name
    if (values := data.find(kind, name)) is None:
        return None
    files = {}
    for item in projection.items or [KeyToPath(key, key) for key in values]:
        if file := values.get(item.key):
            data.count(file.content)
            mode = item.mode or projection.default_mode or default_mode or 0
            files[_relative(item.path, "path")] = replace(file, executable=bool(mode & 0o111))
        elif not projection.optional:
            raise BadRequest(f"the {kind} {name[:80]!r} has no key {item.key[:80]!r} to mount")
    return files


def _visible(mounted: dict[PurePosixPath, Files]) -> Files:
    """A mount hides what an outer one has at its path."""
    files = {
        path: file
        for target, content in mounted.items()
        for path, file in content.items()
        if next(above for above in (path, *path.parents) if above in mounted) == target
    }
    for path in (*files, *mounted):
        if clash := next((parent for parent in path.parents if parent in files), None):
            raise BadRequest(f"{str(clash)[:80]!r} is mounted both as a file and as a directory")
    return files


def _relative(text: str, field: str, *, may_be_empty: bool = False) -> PurePosixPath:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not (path.parts or may_be_empty):
        raise BadRequest(
            f"the {field} {text[:80]!r} must lead down from its directory, without '..'"
        )
    if "\0" in text or len(text.encode()) > _MAX_PATH_BYTES:
        raise BadRequest(
            f"the {field} {text[:80]!r} has a NUL character or is over {_MAX_PATH_BYTES} bytes"
        )
    return path
