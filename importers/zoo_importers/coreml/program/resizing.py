"""Resizing and resampling pictures."""

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import FLOAT, INT64, Call, Converter, Refusal
from zoo_importers.coreml.sampling import linear_inside_corners, nearest_to_centres

_GRIDS = {
    "default": "asymmetric",
    "strict_align_corners": "align_corners",
    "unalign_corners": "half_pixel",
    # These two take the middle where the result has one pixel, which only a region can say.
    "align_corners": "whole region",
    "offset_corners": "inset region",
}
_BY_AXIS = {
    ("nearest", "half_pixel"): nearest_to_centres,
    ("linear", "inset region"): linear_inside_corners,
}


def _resized(call: Call, sizes: ir.Value, mode: str, grid: str, axes: int = 2) -> ir.Value:
    """`sizes` are those of the last `axes` axes."""
    op, kept, region = call.op, call.rank() - axes, None
    if resample := _BY_AXIS.get((mode, grid)):
        x = call["x"]
        for axis in range(-axes, 0):
            x = resample(op, x, axis, op.Gather(sizes, op.constant(axis)))
        return x
    if grid.endswith("region"):
        half = op.constant(0.5 if grid == "inset region" else 0.0)
        inset = op.Div(half, op.Cast(sizes, to=FLOAT))
        starts = op.Concat(op.constant(np.zeros(kept)), inset, axis=0)
        region = op.Concat(starts, op.Sub(op.constant(1.0), starts), axis=0)
    rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
    return op.Resize(
        call["x"],
        region,
        None,
        call.ints(*(call.size("x", axis) for axis in range(kept)), sizes),
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize" if region is not None else grid,
        nearest_mode=rounding if mode == "nearest" else None,
    )


def _target(call: Call) -> ir.Value:
    return call.ints(call.item("target_size_height", 1), call.item("target_size_width", 1))


def _scaled(call: Call) -> ir.Value:
    op = call.op
    factors = [float(call.item(f"scale_factor_{side}", 1)) for side in ("height", "width")]
    height, width = call.results[0].shape[-2:]
    if height is not None and width is not None:
        return call.ints(height, width)
    sizes = op.Cast(op.Shape(call["x"], start=-2), to=FLOAT)
    return op.Cast(op.Mul(sizes, op.constant(factors)), to=INT64)


def _upsample_bilinear(call: Call) -> ir.Value:
    aligned = call.item("align_corners", True)
    centred = call.item("half_pixel_centers", not aligned)
    if aligned and centred:
        raise Refusal("with both align_corners and half_pixel_centers")
    grid = "align_corners" if aligned else "half_pixel" if centred else "asymmetric"
    return _resized(call, _scaled(call), "linear", grid)


def _resize_bilinear(call: Call) -> ir.Value:
    grid = call.choice("sampling_mode", _GRIDS, "DEFAULT")
    if grid == "whole region" and 1 not in call.results[0].shape[-2:]:
        grid = "align_corners"
    return _resized(call, _target(call), "linear", grid)


def _resize(call: Call) -> ir.Value:
    op, axes = call.op, call.item("resized_dims")
    sizes = op.Gather(call.cast("shape"), call.ints(*range(-axes, 0)))
    sizes = op.Where(op.Equal(sizes, call.ints(0)), op.Shape(call["x"], start=-axes), sizes)
    modes = {"linear": "linear", "nearest_neighbor": "nearest"}
    mode = call.choice("interpolation_mode", modes, "LINEAR")
    grid = call.choice("sampling_mode", _GRIDS, "DEFAULT")
    if (mode, grid) == ("nearest", "asymmetric"):
        # Not as documented: in Apple's own tests, Core ML takes the pixel under each centre.
        grid = "half_pixel"
    return _resized(call, sizes, mode, grid, axes)


def _sampled(call: Call, grid: ir.Value) -> ir.Value:
    op, aligned = call.op, call.item("align_corners")
    mode = call.choice("sampling_mode", {"bilinear": "bilinear", "nearest": "nearest"})
    ranges = ("normalized_minus_one_to_one", "normalized_zero_to_one", "unnormalized")
    coordinates = call.choice("coordinates_mode", {name: name for name in ranges})
    if coordinates == "unnormalized":
        sizes = op.Cast(call.ints(call.size("x", 3), call.size("x", 2)), to=FLOAT)
        grid, aligned = op.Div(op.Add(grid, call.number(0.5)), sizes), False
    if coordinates != "normalized_minus_one_to_one":
        grid = op.Sub(op.Add(grid, grid), call.number(1))
    # ONNX mirrors at the middle of the last pixel if the corners are aligned, and else at its edge.
    mirrored = "reflection" if aligned else "symmetric"
    paddings = {"constant": "zeros", "border": "border", mirrored: "reflection"}
    padding, outside = call.choice("padding_mode", paddings), call["padding_value"]
    sampled = op.GridSample(
        op.Sub(call["x"], outside),
        grid,
        mode=mode,
        padding_mode=padding,
        align_corners=int(aligned),
    )
    return op.Add(sampled, outside)


def _affine(call: Call) -> ir.Value:
    op = call.op
    call.choice("coordinates_mode", {"normalized_minus_one_to_one": None})
    call.choice("align_corners", {"true": None})
    sides = [np.linspace(-1, 1, call.item(f"output_{side}")) for side in ("width", "height")]
    across, down = np.meshgrid(*sides)
    points = call.weight(np.stack([across, down, np.ones_like(down)], axis=-1))
    matrix = op.Reshape(call["transform_matrix"], call.ints(-1, 1, 2, 3))
    grid = op.MatMul(points, op.Transpose(matrix, perm=[0, 1, 3, 2]))
    return _sampled(call, op.Expand(grid, call.ints(call.size("x", 0), 1, 1, 1)))


CONVERTERS: dict[str, Converter] = {
    "affine": _affine,
    "resample": lambda c: _sampled(c, c.cast("coordinates", FLOAT)),
    "resize": _resize,
    "resize_bilinear": _resize_bilinear,
    "resize_nearest_neighbor": lambda c: _resized(c, _target(c), "nearest", "half_pixel"),
    "upsample_bilinear": _upsample_bilinear,
    "upsample_nearest_neighbor": lambda c: _resized(c, _scaled(c), "nearest", "asymmetric"),
}
