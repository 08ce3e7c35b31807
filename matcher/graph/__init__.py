"""What every stage knows about an onnx_ir graph: origins, proven facts and regions."""
