"""Concrete formulas, and their forms as ONNX models and as text."""
