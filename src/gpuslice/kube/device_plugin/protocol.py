"""The messages of the kubelet's device plugin API, v1beta1, as far as we use them.

They are declared at run time because generated code is tied to one release of protobuf.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"

# Each field is (number, name, type); a type in a list repeats. A map travels as a list of key and value pairs.
_MESSAGES: dict[str, list[tuple[int, str, str | list[str]]]] = {
    "Empty": [],
    "RegisterRequest": [(1, "version", "string"), (2, "endpoint", "string"), (3, "resource_name", "string")],
    "Device": [(1, "ID", "string"), (2, "health", "string")],
    "ListAndWatchResponse": [(1, "devices", ["Device"])],
    "ContainerAllocateRequest": [(1, "devices_ids", ["string"])],
    "AllocateRequest": [(1, "container_requests", ["ContainerAllocateRequest"])],
    "Pair": [(1, "key", "string"), (2, "value", "string")],
    "ContainerAllocateResponse": [(1, "envs", ["Pair"])],
    "AllocateResponse": [(1, "container_responses", ["ContainerAllocateResponse"])],
}


def _declare() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="deviceplugin.proto", package=VERSION, syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message_name)
        for number, name, kind in fields:
            field = declared.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            element = kind[0] if isinstance(kind, list) else kind
            if element == "string":
                field.type = field.TYPE_STRING
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{VERSION}.{element}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _declare()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{VERSION}.{name}"))


Empty = _message("Empty")
RegisterRequest = _message("RegisterRequest")
ListAndWatchResponse = _message("ListAndWatchResponse")
AllocateRequest = _message("AllocateRequest")
AllocateResponse = _message("AllocateResponse")
