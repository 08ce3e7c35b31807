"""The part of TensorFlow's protobuf messages that import needs. Other fields are skipped."""

from functools import cache
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes are made at run time

# By number, from 0. Adding 100 gives the type of a reference to a variable.
DATA_TYPES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN
    FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN
""".split()  # noqa: SIM905
REFERENCE_OFFSET = 100

# `name=number:type`, where `*type` repeats, `{type` is a map from strings and `|type` is one of a choice.
_FIELDS = {
    "Skipped": "",
    "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:*MetaGraph",
    "MetaGraph": """meta_info_def=1:MetaInfo graph_def=2:Graph saver_def=3:Saver
        collection_def=4:{Collection signature_def=5:{Signature""",
    "Collection": "node_list=1:NodeList",
    "NodeList": "value=1:*string",
    "MetaInfo": "tags=4:*string",
    "Saver": "restore_op_name=3:string",
    "Signature": "inputs=1:{TensorInfo outputs=2:{TensorInfo",
    "TensorInfo": "name=1:string dtype=2:DataType tensor_shape=3:Shape",
    "Graph": "node=1:*Node library=2:Library version=3:int32 versions=4:Versions debug_info=5:Skipped",
    "Versions": "producer=1:int32 min_consumer=2:int32",
    "Library": "function=1:*Function",
    "Function": "signature=1:OpDef node_def=3:*Node ret=4:{string control_ret=6:{string",
    "OpDef": "name=1:string input_arg=2:*Argument output_arg=3:*Argument",
    "Argument": "name=1:string number_attr=5:string type_list_attr=6:string",
    "Node": """name=1:string op=2:string input=3:*string device=4:string attr=5:{Attribute
        experimental_debug_info=6:Skipped experimental_type=7:Skipped""",
    "Attribute": """list=1:|List s=2:|bytes i=3:|int64 f=4:|float b=5:|bool type=6:|DataType shape=7:|Shape
        tensor=8:|Tensor placeholder=9:|string func=10:|Callee""",
    "List": "s=2:*bytes i=3:*int64 f=4:*float b=5:*bool type=6:*DataType shape=7:*Shape",
    "Callee": "name=1:string attr=2:{Attribute",
    "Shape": "dim=2:*Dimension unknown_rank=3:bool",
    "Dimension": "size=1:int64 name=2:string",
    "Tensor": """dtype=1:DataType tensor_shape=2:Shape version_number=3:int32 tensor_content=4:bytes
        float_val=5:*float double_val=6:*double int_val=7:*int32 string_val=8:*bytes scomplex_val=9:*float
        int64_val=10:*int64 bool_val=11:*bool dcomplex_val=12:*double half_val=13:*int32
        resource_handle_val=14:*Skipped variant_val=15:*Skipped uint32_val=16:*uint32 uint64_val=17:*uint64
        float8_val=18:bytes""",
    "BundleHeader": "num_shards=1:int32 endianness=2:int32 version=3:Versions",
    "BundleEntry": """dtype=1:DataType shape=2:Shape shard_id=3:int32 offset=4:int64 size=5:int64
        crc32c=6:fixed32 slices=7:*Skipped""",
}
_PACKAGE = "fusematch.tensorflow"
_Field = descriptor_pb2.FieldDescriptorProto


def new(kind: str) -> Message:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{kind}"))()


def field_names(kind: str) -> frozenset[str]:
    return frozenset(field.partition("=")[0] for field in _FIELDS[kind].split())


@cache
def _pool() -> Any:
    """A pool of our own, so that real TensorFlow can share the process."""
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", package=_PACKAGE, syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        data_type.value.add(name=f"DT_{name}", number=number)
        data_type.value.add(name=f"DT_{name}_REF", number=number + REFERENCE_OFFSET)
    for kind, fields in _FIELDS.items():
        message = file.message_type.add(name=kind)
        for field in fields.split():
            name, tag, spelling = field.replace("=", ":").split(":")
            _declare(message, name, int(tag), spelling)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def _declare(message: descriptor_pb2.DescriptorProto, name: str, number: int, spelling: str) -> None:
    label = _Field.LABEL_REPEATED if spelling[0] in "*{" else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    kind = spelling.lstrip("*{|")
    if spelling[0] == "{":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _declare(entry, "key", 1, "string")
        _declare(entry, "value", 2, kind)
        kind = f"{message.name}.{entry.name}"
    elif spelling[0] == "|":
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
        field.oneof_index = 0
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{kind}"
