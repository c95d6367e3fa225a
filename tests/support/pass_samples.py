"""For each built-in pass, a graph that it changes."""

from support.fused import rewrite, with_weights
from support.graphs import parse

RELU = "g (float[2] x) => (float[2] y) { y = Relu (x) }"


def of_x(nodes, opset=17, constants="", **weights):
    text = f"g (float[B, S, 8] x) => (float[B, S, 8] y) {constants} {{ {nodes} }}"
    return with_weights(text, opset, **weights)


def spelled_out():
    model = parse(RELU)
    model.opset_import[0].domain = "ai.onnx"
    return model


def undeclared():
    model = of_x("y = com.microsoft.Gelu (x)")
    del model.opset_import[1:]
    return model


def projections(rest="s = Mul (q, k)  y = Add (s, v)", constants=""):
    nodes = f"q = MatMul (x, wq)  k = MatMul (x, wk)  v = MatMul (x, wv)  {rest}"
    return of_x(nodes, 17, constants, wq=(8, 8), wk=(8, 8), wv=(8, 8))


def attention():
    return projections(
        """q4 = Reshape (q, split)  qt = Transpose <perm = [0, 2, 1, 3]> (q4)
        k4 = Reshape (k, split)  kt = Transpose <perm = [0, 2, 3, 1]> (k4)
        v4 = Reshape (v, split)  vt = Transpose <perm = [0, 2, 1, 3]> (v4)
        raw = MatMul (qt, kt)  scores = Div (raw, root)  shares = Softmax <axis = 3> (scores)
        mixed = MatMul (shares, vt)  back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        y = Reshape (back, merge)""",
        "<int64[4] split = {0, 0, 2, 4}, int64[3] merge = {0, 0, 8}, float root = {2}>",
    )


def product():
    text = "g (float[B, 128] x) => (float[B, 128] y) { h = MatMul (x, w)  y = Relu (h) }"
    return with_weights(text, w=(128, 128))


def tokens():
    text = "g (float[B, S, 128] x) => (float[B, S, 128] y) { h = MatMul (x, w)  y = Relu (h) }"
    return with_weights(text, w=(128, 128))


def packed():
    return rewrite(projections(), "fuse-qkv")


SAMPLES = {
    "default-domain": spelled_out,
    "opset-imports": undeclared,
    "sort-nodes": lambda: of_x("y = Neg (h)  h = Relu (x)"),
    "node-names": lambda: of_x("[n] h = Relu (x)  [n] y = Neg (h)"),
    "initializer-inputs": lambda: parse(
        "g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Add (x, w) }"
    ),
    "ir-version": lambda: parse(RELU, ir_version=11),
    "reshape-flatten": lambda: parse(
        "g (float[a, b] x) => (float[?, 1] y) { y = Flatten <axis = 2> (x) }"
    ),
    "cast-sizes": lambda: parse("g (int64[n] x) => (int64[n] y) { s = Shape (x)  y = Mul (x, s) }"),
    "regroup-gelu": lambda: parse(
        """g (float[4] x) => (float[4] y) <float one = {1}, float half = {0.5}> {
            e = Erf (x)  gate = Add (e, one)  p = Mul (half, gate)  y = Mul (x, p) }"""
    ),
    "wrap-indices": lambda: parse(
        "g (float[3, 4] x) => (float[1] y) <int64[1, 2] i = {-1, 2}> { y = GatherND (x, i) }"
    ),
    "unname-derived-dims": lambda: parse(
        "g (float[n] x) => (float[twice] y) { y = Concat <axis = 0> (x, x) }"
    ),
    "inline-functions": lambda: parse(
        """g (float[2] x) => (float[2] y) { y = local.f (x) }
        <domain: "local", opset_import: ["": 17]> f (p) => (q) { q = Neg (p) }""",
        domains={"local": 1},
    ),
    "lower-attention": lambda: of_x(
        "y = com.microsoft.Attention <num_heads = 2> (x, w, b)", w=(8, 24), b=24
    ),
    "lower-embed-layer-norm": lambda: with_weights(
        """g (int32[2, 3] ids) => (float[2, 3, 8] y) {
            y, n = com.microsoft.EmbedLayerNormalization (ids, , words, places, , gain, bias)
        }""",
        words=(4, 8),
        places=(4, 8),
        gain=8,
        bias=8,
    ),
    "lower-fused-matmul": lambda: of_x(
        "y = com.microsoft.FusedMatMul <transB = 1> (x, w)", w=(8, 8)
    ),
    "lower-gelu": lambda: of_x("h = com.microsoft.Gelu (x)  y = Neg (h)"),
    "lower-layer-norm": lambda: of_x("y = LayerNormalization (x, g, b)", 13, g=8, b=8),
    "lower-multi-head-attention": lambda: of_x(
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x)"
    ),
    "lower-block-quantized": lambda: with_weights(
        """g (float[2, 16] x) => (float[2, 1] y)
        <uint8[1, 1, 8] w = {1, 35, 69, 7, 99, 200, 3, 9}> {
            y = com.microsoft.MatMulNBits <K = 16, N = 1, block_size = 16> (x, w, scales)
        }""",
        scales=(1, 1),
    ),
    "lower-group-query-attention": lambda: with_weights(
        """g (float[1, 1, 24] x, float[1, 1, 2, 8] past) => (float[1, 1, 8] y)
        <int32[1] last = {2}, int32 total = {3}> {
            y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
                (x, , , past, past, last, total)
        }"""
    ),
    "lower-rotary-embedding": lambda: with_weights(
        """g (float[2, 3, 8] x, int64[2, 3] at) => (float[2, 3, 8] y) {
            y = com.microsoft.RotaryEmbedding (x, at, cos, sin)
        }""",
        cos=(4, 2),
        sin=(4, 2),
    ),
    "lower-simplified-layer-norm": lambda: of_x("y = SimplifiedLayerNormalization (x, g)", g=8),
    "lower-skip-layer-norm": lambda: of_x(
        "r = Relu (x)  y = com.microsoft.SkipLayerNormalization (x, r, g, b)", g=8, b=8
    ),
    "decompose": lambda: of_x("h = Gelu (x)  y = Neg (h)", 20),
    "cast-one-hot": lambda: parse(
        """g (uint8[3] x) => (double[3, 4] y) <int64 depth = {4}, double[2] values = {0, 1}> {
            y = OneHot (x, depth, values)
        }"""
    ),
    "cast-non-zero": lambda: parse("g (int16[5] x) => (int64[1, N] y) { y = NonZero (x) }"),
    "fold-constants": lambda: of_x("n = Neg (b)  y = Add (x, n)", b=8),
    "pin-dims:B=2": product,
    "opset:version=13": lambda: of_x("y = LayerNormalization (x, g, b)", g=8, b=8),
    "fuse-pointwise": tokens,
    "fuse-qkv": projections,
    "lower-qkv": packed,
    "fuse-bias-gelu": lambda: of_x("h = Add (x, b)  y = Gelu (h)", 20, b=8),
    "fuse-skip-layer-norm": lambda: of_x(
        "r = Relu (x)  s = Add (x, r)  y = LayerNormalization (s, g, b)", g=8, b=8
    ),
    "fuse-attention": attention,
    "float16": product,
    "int8": product,
    "int4": product,
}
