"""Operators by what they do to the size of their values."""


def _operators(names: str) -> frozenset[str]:
    return frozenset(names.split())


MOVING = _operators(
    "Cast CastLike Concat Expand Flatten Gather Identity Pad Reshape ScatterND Slice Split Squeeze "
    "Tile Transpose Trilu Unsqueeze Where"
)
# An input's size, or its error, shows in the result.
CARRYING = MOVING | _operators("Add Clip Div Max Min Mul Neg Sub Sum")
ATTENTIONS = _operators("Attention GroupQueryAttention MultiHeadAttention")
PRODUCTS = _operators("Conv ConvTranspose Einsum FusedMatMul Gemm MatMul")
# The result may be far larger than any input.
UNBOUNDED = _operators(
    "CumSum Exp ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSum ReduceSumSquare"
)
# The result is of a usual size again, or is the start of a new layer.
BOUNDED = (
    PRODUCTS
    | ATTENTIONS
    | _operators("Cos Erf Log LogSoftmax Sigmoid Sin Softmax Tanh LpNormalization")
)
SCALING = _operators("Add BatchNormalization Clip Div Log Mul Sqrt Sub")
NEEDING_EXACT_INPUTS = _operators("Ceil Cos Floor Mod Range Round Sin Tan")
ALWAYS_WIDE = _operators(
    "Det DFT GridSample LpNormalization MatMulIntegerToFloat MatMulNBits "
    "MeanVarianceNormalization RoiAlign Shape Size Softplus STFT"
)
