"""The parts of Kubernetes' objects that several features read."""

from typing import Any, Mapping

Object = Mapping[str, Any]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def place_of(item: Object) -> str:
    """NAMESPACE/NAME, or the name of what has no namespace."""
    return "/".join(filter(None, (item["metadata"].get("namespace"), name_of(item))))


def meta(item: Object, key: str) -> dict[str, Any]:
    return item["metadata"].get(key) or {}


def is_ready(node_or_pod: Object) -> bool:
    conditions = (node_or_pod.get("status") or {}).get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def has_ended(pod: Object) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
