"""A variables bundle is read exactly, or refused by name."""

import random
import shutil

import pytest

from matcher.load.tensorflow import bundle, load_tensorflow, messages
from matcher.load.tensorflow.bundle import Bundle
from matcher.load.tensorflow.table import checksum, read_table
from matcher.support.errors import InputError
from tests.tensorflow_import.graphs import DATA

INDEX, SHARD = "variables/variables.index", "variables/variables.data-00000-of-00001"
KEYS = [b"bias", b"kernel", b"table"]


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(DATA / "tf1_savedmodel", tmp_path / "model")


def contents(model):
    opened = Bundle(model / "variables/variables")
    return [opened.tensor(key).numpy().tolist() for key in KEYS]


def flip(path, position, bits=1):
    data = bytearray(path.read_bytes())
    data[position] ^= bits
    path.write_bytes(data)


def varints(*numbers):
    data = bytearray()
    for number in numbers:
        while number > 127:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)


def block(entries):
    body = b"".join(varints(0, len(key), len(value)) + key + value for key, value in entries)
    return body + bytes(4) + (1).to_bytes(4, "little")


def table(data_block, compression=0):
    """An index around one block, with true checksums, so that damage gets past them."""
    data, handles = b"", []
    for body in (data_block, block([]), block([(b"~", varints(0, len(data_block)))])):
        handles.append(varints(len(data), len(body)))
        body += bytes([compression])
        data += body + checksum(body).to_bytes(4, "little")
    return data + b"".join(handles[1:]).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def rewrite(model, key, **fields):
    entries = read_table((model / INDEX).read_bytes())
    message = messages.new("BundleEntry" if key else "BundleHeader").FromString(entries[key])
    for name in fields:
        message.ClearField(name)
    message.MergeFrom(type(message)(**fields))
    entries[key] = message.SerializeToString()
    (model / INDEX).write_bytes(table(block(entries.items())))


@pytest.mark.parametrize("file", [INDEX, SHARD])
def test_no_changed_byte_and_no_cut_is_misread(model, file):
    original, truth = (model / file).read_bytes(), contents(model)
    harmless = range(len(original) - 48, len(original) - 8) if file == INDEX else ()  # the footer's padding
    for position in range(len(original)):
        flip(model / file, position, 1 << position % 8)
        try:
            assert contents(model) == truth and position in harmless
        except InputError as error:
            assert file in str(error)
        (model / file).write_bytes(original[:position])
        with pytest.raises(InputError, match=file):
            contents(model)
        (model / file).write_bytes(original)


def test_a_damaged_index_with_true_checksums_never_gives_other_numbers(model, rounds=1500):
    truth, rng = contents(model), random.Random(0)
    original = block(read_table((model / INDEX).read_bytes()).items())
    refused = 0
    for _ in range(rounds):
        damaged = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(damaged))
            damaged[start : start + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
        (model / INDEX).write_bytes(table(bytes(damaged)))
        try:
            assert contents(model) == truth
        except InputError as error:
            assert "variables/variables." in str(error)
            refused += 1
    assert rounds / 2 < refused < rounds


@pytest.mark.parametrize(
    ("key", "fields", "message"),
    [
        (b"", {"endianness": 1}, "big-endian"),
        (b"", {"version": {"min_consumer": 2}}, "version 2"),
        (b"", {"num_shards": 2}, "00000-of-00002: this part of the variables bundle is missing"),
        (b"bias", {"offset": -1}, "'bias' has an impossible place"),
        (b"bias", {"size": 2**60}, "'bias' lies past the end"),
        (b"bias", {"dtype": 8}, "'bias' has the unsupported type COMPLEX64"),
        (b"bias", {"dtype": 3}, "'bias' is stored as INT32"),
        (b"bias", {"shape": {"dim": [{"size": 5}]}}, "'bias' has 16 bytes"),
        (b"kernel", {"shape": {"dim": [{"size": 4}, {"size": 8}]}}, r"graph declares FLOAT \[8, 4\]"),
    ],
)
def test_an_unsupported_or_unfitting_bundle_is_refused_by_name(model, key, fields, message):
    rewrite(model, key, **fields)
    with pytest.raises(InputError, match=rf"variables/variables\..*{message}"):
        load_tensorflow(model)


def test_a_compressed_index_is_refused(model):
    (model / INDEX).write_bytes(table(block([]), compression=1))
    with pytest.raises(InputError, match="compressed blocks are not supported"):
        load_tensorflow(model)


def test_a_partitioned_variable_is_refused():
    with pytest.raises(InputError, match="variable 'kernel' is stored in slices"):
        load_tensorflow(DATA / "sliced_savedmodel")


@pytest.mark.parametrize("file", [INDEX, SHARD])
def test_a_missing_file_is_named(model, file):
    (model / file).unlink()
    with pytest.raises(InputError, match=rf"{file}: .*missing"):
        load_tensorflow(model)


def test_a_large_bundle_is_not_read_at_load_and_is_checked_when_it_is(model, monkeypatch):
    monkeypatch.setattr(bundle, "EAGER_CHECK_BYTES", 0)
    flip(model / SHARD, 0)
    weights = load_tensorflow(model).model.graph.initializers
    assert weights["kernel:0"].const_value.numpy().shape == (8, 4)
    with pytest.raises(InputError, match="'bias' is corrupt"):
        weights["bias:0"].const_value.numpy()
