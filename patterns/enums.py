"""The strings that ONNX's attributes can hold. Its schemas give them only in prose."""

_PADDINGS = "NOTSET SAME_UPPER SAME_LOWER VALID"
_DIRECTIONS = "forward reverse bidirectional"
_LOSSES, _SCATTERS = "none sum mean", "none add mul max min"
_ACTIVATIONS = (
    "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
)

_OF_ANY_OP = {"auto_pad": _PADDINGS, "approximate": "none tanh", "round_mode": "up down nearest"}
_OF_ONE_OP = {
    ("BitShift", "direction"): "LEFT RIGHT",
    ("DepthToSpace", "mode"): "DCR CRD",
    ("GridSample", "mode"): "linear nearest cubic bilinear bicubic",
    ("GridSample", "padding_mode"): "zeros border reflection",
    ("ImageDecoder", "pixel_format"): "RGB BGR Grayscale",
    ("NegativeLogLikelihoodLoss", "reduction"): _LOSSES,
    ("Pad", "mode"): "constant reflect edge wrap",
    ("Resize", "coordinate_transformation_mode"): (
        "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
        " tf_half_pixel_for_nn"
    ),
    ("Resize", "keep_aspect_ratio_policy"): "stretch not_larger not_smaller",
    ("Resize", "mode"): "nearest linear cubic",
    ("Resize", "nearest_mode"): "round_prefer_floor round_prefer_ceil floor ceil",
    ("RoiAlign", "coordinate_transformation_mode"): "half_pixel output_half_pixel",
    ("RoiAlign", "mode"): "avg max",
    ("ScatterElements", "reduction"): _SCATTERS,
    ("ScatterND", "reduction"): _SCATTERS,
    ("SoftmaxCrossEntropyLoss", "reduction"): _LOSSES,
    ("SpaceToDepth", "mode"): "DCR CRD",
    ("StringNormalizer", "case_change_action"): "LOWER UPPER NONE",
    ("TensorScatter", "mode"): "linear circular",
    ("TfIdfVectorizer", "mode"): "TF IDF TFIDF",
    ("Upsample", "mode"): "nearest linear bilinear",
    **{(op, "direction"): _DIRECTIONS for op in ("GRU", "LSTM", "RNN")},
    **{(op, "activations"): _ACTIVATIONS for op in ("GRU", "LSTM", "RNN")},
}


def choices_of(op: str, attribute: str) -> list[str]:
    """Empty if any string will do."""
    return _OF_ONE_OP.get((op, attribute), _OF_ANY_OP.get(attribute, "")).split()
