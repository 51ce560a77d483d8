"""The JSON that wraps the answers of Ray's dashboard."""

from typing import Any

Json = dict[str, Any]


def success(message: str = "", /, **data: object) -> Json:
    """The UI shows `message` as a page's request status."""
    return {"result": True, "msg": message, "data": data}


def camel_cased(value: Any) -> Any:
    """Respell keys as Ray's dashboard does, which includes the names of resources."""
    if isinstance(value, list):
        return [camel_cased(item) if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict):
        return {_camel_case(key): camel_cased(item) for key, item in value.items()}
    return value


def _camel_case(key: str) -> str:
    first, _, rest = key.partition("_")
    return first + rest.title().replace("_", "")
