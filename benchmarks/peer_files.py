"""The peers' own tools, each writing a model in one of its faster forms."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx

from benchmarks import machine
from matcher.verify.inputs.arrays import Feeds


def block_weights(source: Path, bits: int, path: Path) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer as tool

    logging.getLogger().setLevel(logging.WARNING)  # the import makes every tool name each node
    settings = tool.DefaultWeightOnlyQuantConfig(
        block_size=32, is_symmetric=True, accuracy_level=4, bits=bits
    )
    quantizer = tool.MatMulNBitsQuantizer(onnx.load(source), bits=bits, algo_config=settings)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def dynamic_int8(source: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        source,
        path,
        per_channel=True,
        reduce_range=machine.saturates_int8(),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # for what com.microsoft ops give
    )


def static_int8(source: Path, calibration: Sequence[Feeds], unsigned: bool, path: Path) -> None:
    """The QDQ form. By default its activations are signed."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Samples(CalibrationDataReader):
        get_next = partial(next, iter(calibration), None)

    quantize_static(
        source, path, Samples(), activation_type=QuantType.QUInt8 if unsigned else QuantType.QInt8
    )


def float16(source: Path, path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def openvino_int8(source: Path, calibration: Sequence[Feeds], folder: Path) -> None:
    os.environ.update(CI="1", NNCF_CI="1")  # no telemetry
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    quantized = nncf.quantize(
        model, nncf.Dataset(calibration), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration)
    )
    folder.mkdir()
    openvino.save_model(quantized, folder / "model.xml", compress_to_fp16=False)
