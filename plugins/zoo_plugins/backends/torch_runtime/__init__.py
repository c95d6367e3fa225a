"""An ONNX graph as a torch module, on the CPU or on a GPU.

`reading` turns the file into a `graph` of `kernels`. `simplifying` and `fusing` shorten it, and
`scheduling` parts its shape arithmetic from the work on the device. A `session` runs the resulting
`program`, and replays it for the shapes that come back.
"""
