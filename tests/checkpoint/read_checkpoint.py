"""Prints checkpoints' tensors, using only docs/checkpoints.md and the safetensors package."""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


def crc32c(data):
    remainder = 0xFFFFFFFF
    for byte in data:
        remainder ^= byte
        for _ in range(8):
            remainder = remainder >> 1 ^ 0x82F63B78 * (remainder & 1)
    return f"{remainder ^ 0xFFFFFFFF:08x}"


def show(folder):
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert crc32c(text[:-21]) == manifest["crc32c"]
    count, block = len(manifest["shards"]), manifest["block_bytes"]
    paths = [folder / f"shard-{i:05}-of-{count:05}.safetensors" for i in range(count)]
    raw = [path.read_bytes() for path in paths]
    for data, shard in zip(raw, manifest["shards"], strict=True):
        sums = [crc32c(data[at : at + block]) for at in range(0, len(data), block)]
        assert (len(data), "".join(sums)) == (shard["bytes"], shard["crc32c"])

    shards = [load_file(path) for path in paths]
    for name, tensor in manifest["tensors"].items():
        whole = None
        for piece in tensor["pieces"]:
            ends = [(at, at + n) for at, n in zip(piece["offset"], piece["shape"], strict=True)]
            box = "[" + ",".join(f"{start}:{end}" for start, end in ends) + "]"
            key = name if piece["shape"] == tensor["shape"] else name + box
            part = shards[piece["shard"]].pop(key)
            assert piece["at"] % part.itemsize == 0
            assert raw[piece["shard"]].startswith(part.tobytes(), piece["at"])
            if whole is None:
                whole = np.empty(tensor["shape"], part.dtype)
            whole[tuple(slice(*pair) for pair in ends)] = part
        if whole is not None:
            print(name, whole.dtype, whole.tolist())
    assert not any(shards), "a shard has a tensor that the manifest lacks"


for argument in sys.argv[1:]:
    show(Path(argument))
