"""Writes RLDS datasets as TensorFlow Datasets does, without it."""

import json
import zlib

import google_crc32c
import numpy as np


def varint(number):
    number &= 2**64 - 1
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(values, encoding):
    if encoding != "none":
        steps = (np.asarray(step).tobytes() for step in values)
        return field(
            1, b"".join(field(1, zlib.compress(s) if encoding == "zlib" else s) for s in steps)
        )
    if values.dtype.kind == "f":
        return field(2, field(1, values.astype("<f4").tobytes()))
    return field(3, field(1, b"".join(varint(int(value)) for value in values.flat)))


def example(features):
    entries = (field(1, name.encode()) + field(2, value) for name, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def record(payload):
    def checked(contents):
        crc = google_crc32c.value(contents)
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
        return contents + masked.to_bytes(4, "little")

    return checked(len(payload).to_bytes(8, "little")) + checked(payload)


def declaration(steps, encodings):
    top = {"featuresDict": {"features": {"picture": {"image": {"dtype": "uint8"}}}}}
    for path, values in steps.items():
        node = top
        for name in path.split("/"):
            node = node.setdefault("featuresDict", {"features": {}})["features"].setdefault(
                name, {}
            )
        shape = {"dimensions": [*map(str, values.shape[1:])]} if values.ndim > 1 else {}
        encoding = encodings.get(path, "none")
        node["tensor"] = {"shape": shape, "dtype": values.dtype.name, "encoding": encoding}
    return {"featuresDict": {"features": {"steps": {"sequence": {"feature": top}}}}}


def write_rlds(folder, encodings=(), per_shard=5, pictures=(b"not a JPEG",), **splits):
    """Each split is a list of episodes, and each episode has its steps' arrays by their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    encodings, listed = dict(encodings), []
    picture = field(1, b"".join(field(1, each) for each in pictures))
    for split, episodes in splits.items():
        shards = [episodes[at : at + per_shard] for at in range(0, len(episodes), per_shard)]
        listed.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
        for place, shard in enumerate(shards):
            examples = (
                {"steps/picture": picture, "action": b"\xff"}
                | {f"steps/{p}": feature(v, encodings.get(p, "none")) for p, v in steps.items()}
                for steps in shard
            )
            file = folder / f"robot-{split}.tfrecord-{place:05}-of-{len(shards):05}"
            file.write_bytes(b"".join(record(example(features)) for features in examples))
    (folder / "dataset_info.json").write_text(json.dumps({"name": "robot", "splits": listed}))
    (folder / "features.json").write_text(json.dumps(declaration(episodes[0], encodings)))
    return folder
