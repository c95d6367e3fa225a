"""Lowers an IR version that is new only because the library that wrote the file was."""

import onnx_ir as ir

from zoo_plugins.passes.ir_version import lowest_ir_version

# The version of ONNX 1.16, from March 2024. Going lower wins no current runtime.
_WIDELY_READ = 10


class IrVersion(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        declared = model.ir_version
        if declared > _WIDELY_READ:
            model.ir_version = min(declared, lowest_ir_version(model))
        return ir.passes.PassResult(model, modified=model.ir_version != declared)
