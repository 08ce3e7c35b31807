# What the language knows of ONNX ops beyond their schemas.

# Classes for `then`. Rule files can declare more.
classes:
  Elementwise: [
    Abs, Acos, Acosh, Add, And, Asin, Asinh, Atan, Atanh, Cast, Ceil, Celu, Clip, Cos, Cosh, Div, Elu,
    Equal, Erf, Exp, Floor, Gelu, Greater, GreaterOrEqual, HardSigmoid, HardSwish, IsInf, IsNaN,
    LeakyRelu, Less, LessOrEqual, Log, Max, Mean, Min, Mish, Mod, Mul, Neg, Not, Or, Pow, PRelu,
    Reciprocal, Relu, Round, Selu, Shrink, Sigmoid, Sign, Sin, Sinh, Softplus, Softsign, Sqrt, Sub,
    Sum, Swish, Tan, Tanh, ThresholdedRelu, Where, Xor]
  Reduction: [
    ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin, ReduceProd,
    ReduceSum, ReduceSumSquare]
  Reshaping: [Flatten, Reshape, Squeeze, Unsqueeze]
  # In this class Gather and Slice count only where they pick a fixed part of their input.
  Layout: [Expand, Flatten, Gather, Reshape, Slice, Split, Squeeze, Tile, Transpose, Unsqueeze]

# Operands match in any order. Add, Sum and Mul also match in any grouping.
commutative: [
  Add, And, BitwiseAnd, BitwiseOr, BitwiseXor, Equal, Max, Mean, Min, Mul, Or, Sum, Xor]

# Ops that give other results on each run: never folded, never merged.
random: [
  Bernoulli, Dropout, Multinomial, RandomNormal, RandomNormalLike, RandomUniform, RandomUniformLike]

# Ops whose `axis` or `axes` count the axes of the result and not those of the first input.
axes_of_result: [OneHot, Unsqueeze]
