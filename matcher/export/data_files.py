"""Give a fused model's external data the names that the original's had, since clients fetch it by name."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from matcher.export.save import MAP_ALIGNMENT
from matcher.load.external import tensors_in
from matcher.support.files import draft_beside, move, remove

_CHUNK_BYTES = 2**24


def move_data(model: Path, data: Path, files: Sequence[Path], sizes: Sequence[int]) -> None:
    """`data` holds all the external data of `model`. It is cut into `files`, in proportion to `sizes`."""
    proto = onnx.ModelProto.FromString(model.read_bytes())
    places = [{entry.key: entry for entry in t.external_data} for t in tensors_in(proto) if t.external_data]
    scale = data.stat().st_size / max(sum(sizes), 1)
    ends = [scale * end for end in itertools.accumulate(sizes)]
    spans: dict[int, range] = {}
    for place in sorted(places, key=lambda place: int(place["offset"].value)):
        offset, length = int(place["offset"].value), int(place["length"].value)
        shard = sum(end <= offset + length / 2 for end in ends[:-1])
        start = spans[shard].start if shard in spans else offset - offset % MAP_ALIGNMENT
        spans[shard] = range(start, offset + length)
        place["offset"].value = str(offset - start)
        place["location"].value = Path(os.path.relpath(files[shard], model.parent)).as_posix()
    move(data, whole := draft_beside(data))
    if len(files) == 1:
        move(whole, files[0])
    else:
        with whole.open("rb") as source:
            for shard, file in enumerate(files):
                span = spans.get(shard, range(0))
                source.seek(span.start)
                with file.open("xb") as part:
                    for start in span[::_CHUNK_BYTES]:
                        part.write(source.read(min(_CHUNK_BYTES, span.stop - start)))
        remove(whole)
    model.write_bytes(proto.SerializeToString())
