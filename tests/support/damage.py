"""Damage to one file, chosen by a seeded `random.Random`: to its bytes, or to its structure.

Changed bytes alone seldom get past a parser or a checksum, so most damage keeps the syntax.
"""

import io
import json
import zipfile

import onnx
from google.protobuf.message import Message

ODD_NUMBERS = [0, 1, 2, 3, 7, -1, -2, 255, 70_000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
ODD_TEXTS = ["", "x", "..", "/", "\0", "-1", "(0, 0)", "1e999", "None", "é" * 300]
ODD_VALUES = [
    *ODD_NUMBERS,
    *ODD_TEXTS,
    *(None, True, False, 0.5, 10**30, float("nan"), float("inf"), "\ud800"),
    *([], [[]], [None], ["x"], [-1, 2**40], {}, {"x": {}}, {"0": None}),
]


def damage(path, random):
    path.write_bytes(_damaged(path.name, path.read_bytes(), random))


def _damaged(name, content, random):
    if random.random() < 0.7:
        if name.endswith(".json"):
            return _changed_json(content, random)
        if name.endswith(".safetensors"):
            end = 8 + int.from_bytes(content[:8], "little")
            header = _changed_json(content[8:end], random)
            return len(header).to_bytes(8, "little") + header + content[end:]
        if (message := _message_for(name)) is not None:
            return _changed_message(message.FromString(content), random)
        if content.startswith(b"PK"):
            return _changed_member(content, random)
    return _changed_bytes(content, random)


def _changed_bytes(content, random):
    changed = bytearray(content)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(changed) or 1)
        match random.choice(["cut", "flip", "flip", "byte", "number", "drop"]):
            case "cut":
                del changed[at:]
            case "flip" if changed:
                changed[at] ^= 1 << random.randrange(8)
            case "byte":
                changed[at : at + 1] = [random.randrange(256)]
            case "number":
                changed[at : at + 8] = random.choice(ODD_NUMBERS).to_bytes(8, "little", signed=True)
            case "drop":
                del changed[at : at + random.randint(1, 16)]
    return bytes(changed)


def _changed_json(content, random):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in list(keys)[:60]:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    root = [json.loads(content)]
    owner, key = random.choice(list(places(root)))
    if owner is not root and random.random() < 0.15:
        del owner[key]
    else:
        owner[key] = random.choice(ODD_VALUES)
    return json.dumps(root[0]).encode()


def _message_for(name):
    if name.endswith(".mlmodel"):
        from zoo_coreml.library import coremltools

        return coremltools().proto.Model_pb2.Model
    return {"onnx": onnx.ModelProto, "pb": onnx.TensorProto}.get(name.rpartition(".")[2])


def _fields(message):
    """Each field that is set, and each plain one that is not."""
    is_set = dict(message.ListFields())
    for field in message.DESCRIPTOR.fields:
        if field in is_set or field.message_type is None:
            yield message, field
    for field, value in is_set.items():
        if hasattr(value, "values") and not isinstance(value, Message):
            children = [value[key] for key in sorted(value)]
        else:
            children = value if field.is_repeated else [value]
        for child in children if field.message_type else ():
            if isinstance(child, Message):
                yield from _fields(child)


def _changed_message(root, random):
    message, field = random.choice(list(_fields(root)))
    value = getattr(message, field.name)
    odd = {
        field.CPPTYPE_STRING: ODD_TEXTS,
        field.CPPTYPE_FLOAT: [0.0, -1.0, float("nan"), float("inf")],
        field.CPPTYPE_DOUBLE: [0.0, -1.0, float("nan"), float("inf")],
    }.get(field.cpp_type, ODD_NUMBERS)
    new = random.choice(odd)
    new = new.encode() if field.type == field.TYPE_BYTES else new
    try:
        if field.is_repeated and value and not hasattr(value, "keys") and random.random() < 0.7:
            at = random.randrange(len(value))
            if field.message_type is None and random.random() < 0.7:
                value[at] = new
            else:
                value.append(value[at]) if random.random() < 0.5 else value.pop(at)
        elif field.message_type is not None:
            message.ClearField(field.name)
        elif field.is_repeated:
            value.append(new)
        else:
            setattr(message, field.name, new)
    except ValueError:  # The field is too narrow for the number.
        message.ClearField(field.name)
    return root.SerializeToString(deterministic=True)


def _changed_member(content, random):
    repacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(repacked, "w") as new:
        names = old.namelist()
        chosen = random.choice([*names, *[name for name in names if name.endswith(".pkl")] * 20])
        for info in old.infolist():
            member = old.read(info)
            new.writestr(
                info, _changed_bytes(member, random) if info.filename == chosen else member
            )
    return repacked.getvalue()
