"""Reading a model's description, and finding its weight files."""

import math

from google.protobuf.message import DecodeError

from zoo.plugin import Snapshot, ZooError, check_expansion, note, progress
from zoo_coreml.library import coremltools
from zoo_importers.coreml.features import Message
from zoo_importers.coreml.program.constants import shape_of, stored_values
from zoo_importers.coreml.program.conversion import main_block
from zoo_importers.coreml.specs import stages_of, type_of


def read_spec(snapshot: Snapshot, file: str) -> Message:
    spec = coremltools().proto.Model_pb2.Model()
    path = snapshot.fetch(file)
    progress(f"reading {file}")
    try:
        spec.ParseFromString(path.read_bytes())
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ZooError(
                f"{file} nests pipelines or blocks deeper than the limit of 100 protobuf levels",
                "convert the model again with less nesting",
            ) from None
        spec.Clear()
    _describe_default_function(spec.description)
    if not spec.specificationVersion or not spec.description.output or not spec.WhichOneof("Type"):
        raise ZooError(
            f"{file} is truncated or damaged, or is no Core ML model that coremltools knows",
            "copy or download it again",
        )
    for state in spec.description.state:
        # A graph remembers nothing, so it takes each state as an input.
        feature = spec.description.input.add(name=state.name)
        feature.type.multiArrayType.CopyFrom(state.type.stateType.arrayType)
    return spec


def weight_files(spec: Message, file: str, snapshot: Snapshot) -> dict[str, str]:
    """The snapshot's name for each file that the programs refer to."""
    programs = (stage for stage in stages_of(spec) if type_of(stage) == "mlProgram")
    values = [value for each in programs for value in stored_values(main_block(each))]
    names = sorted({value.blobFileValue.fileName for value in values})
    files = {n: snapshot.referenced(n.removeprefix("@model_path/"), by=file) for n in names}
    # Constants may share a blob, and each is unpacked apart, to a byte a value at least.
    full = sum(math.prod(filter(None, shape_of(value.type.tensorType))) for value in values)
    stored = sum(snapshot.files[name].size for name in set(files.values()))
    check_expansion(f"the weights of {file} take", stored, full, "copy or convert the model again")
    return files


def _describe_default_function(description: Message) -> None:
    """A package of several functions describes each of them apart, and itself not at all."""
    for function in description.functions:
        if function.name != description.defaultFunctionName or description.output:
            continue
        description.input.extend(function.input)
        description.output.extend(function.output)
        description.state.extend(function.state)
        description.predictedFeatureName = function.predictedFeatureName
        description.predictedProbabilitiesName = function.predictedProbabilitiesName
        if len(description.functions) > 1:
            note(f"of its {len(description.functions)} functions, only {function.name} is imported")
