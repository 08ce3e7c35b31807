albert_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 5, rms_norm: 0, gelu: 2, attention: 2}
albert_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 5, rms_norm: 0, gelu: 2, attention: 2}
bloom_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 1}
bloom_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 1}
clip_text_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 3, rms_norm: 0, gelu: 0, attention: 1}
clip_text_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 3, rms_norm: 0, gelu: 0, attention: 1}
convnext_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 4, rms_norm: 0, gelu: 2, attention: 0}
convnext_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 4, rms_norm: 0, gelu: 2, attention: 0}
deberta_v2_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 1}
deberta_v2_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 1}
dinov2_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
dinov2_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
falcon_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 2, rms_norm: 0, gelu: 1, attention: 1}
falcon_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 2, rms_norm: 0, gelu: 1, attention: 1}
gemma2_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 0, rms_norm: 5, gelu: 1, attention: 1}
gemma2_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 0, rms_norm: 5, gelu: 1, attention: 1}
gpt_neox_eager_ts17.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 17
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
gpt_neox_sdpa_dynamo20.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 20
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
modernbert_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 5, rms_norm: 0, gelu: 2, attention: 2}
modernbert_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 5, rms_norm: 0, gelu: 2, attention: 2}
mpnet_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
mpnet_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 3, rms_norm: 0, gelu: 1, attention: 1}
opt_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 3, rms_norm: 0, gelu: 0, attention: 1}
opt_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 3, rms_norm: 0, gelu: 0, attention: 1}
phi_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 2, rms_norm: 0, gelu: 1, attention: 1}
phi_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 2, rms_norm: 0, gelu: 1, attention: 1}
qwen2_past_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 0, rms_norm: 3, gelu: 0, attention: 1}
qwen2_past_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 0, rms_norm: 3, gelu: 0, attention: 1}
qwen3_eager_ts17.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 17
  counts: {layer_norm: 0, rms_norm: 5, gelu: 0, attention: 1}
qwen3_sdpa_dynamo23.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 23
  counts: {layer_norm: 0, rms_norm: 5, gelu: 0, attention: 1}
swin_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 6, rms_norm: 0, gelu: 2, attention: 2}
swin_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 6, rms_norm: 0, gelu: 2, attention: 2}
t5_decoder_eager_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 eager
  opset: 18
  counts: {layer_norm: 0, rms_norm: 4, gelu: 0, attention: 2}
t5_decoder_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 0, rms_norm: 4, gelu: 0, attention: 2}
wav2vec2_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 6, rms_norm: 0, gelu: 4, attention: 1}
wav2vec2_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 6, rms_norm: 0, gelu: 4, attention: 1}
whisper_decoder_eager_ts14.onnx:
  exporter: torch 2.13.0 torchscript, transformers 5.27.1 eager
  opset: 14
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 2}
whisper_decoder_sdpa_dynamo18.onnx:
  exporter: torch 2.13.0 dynamo, transformers 5.27.1 sdpa
  opset: 18
  counts: {layer_norm: 4, rms_norm: 0, gelu: 1, attention: 2}
