"""Small training commands and data that several test files use."""

import json

TRAIN = ["train", "indicator", "--trajectories=200", "--steps=30", "--depth=1", "--width=8"]


def write_rows(path, numbers, **more):
    path.write_text("".join(json.dumps({"prompt": f"p{n}", **more}) + "\n" for n in numbers))
    return path
