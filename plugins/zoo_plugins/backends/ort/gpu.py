"""What the GPU providers share: a session that is on the GPU, and says which nodes are not."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from zoo.plugin import Unavailable, ZooError
from zoo_plugins.backends.ort.backend import CpuBackend, OrtSession
from zoo_plugins.backends.ort.messages import readable
from zoo_plugins.backends.ort.placement import Assigned, Outline


class GpuSession(OrtSession):
    def __init__(
        self, session: Any, outline: Outline, model: Path, provider: str, device: str
    ) -> None:
        super().__init__(session, model)
        self._outline, self._provider, self._device = outline, provider, device

    def placement(self) -> dict[str, str]:
        return self._outline.placement(assigned(self._session, self._provider), self._device)


def assigned(session: Any, provider: str) -> list[Assigned]:
    return [
        Assigned(node.name, node.op_type, on_cpu=part.ep_name != provider)
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]


class GpuBackend(CpuBackend):
    """`threads` are those of the nodes that stay on the CPU."""

    provider: str
    providers: tuple[Any, ...] = ()

    def load(self, model: Path) -> GpuSession:
        return GpuSession(*self.start(model), model, self.provider, self.device)

    def start(self, model: Path) -> tuple[Any, Outline]:
        try:
            proto = onnx.load(model, format="protobuf", load_external_data=False)
        except (OSError, DecodeError) as error:
            raise ZooError(f"{model.name} cannot be read as ONNX: {error}") from error
        outline = Outline(proto)
        source = proto.SerializeToString() if outline.renamed else model
        del proto
        try:
            options = self.session_options()
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            if outline.renamed:
                options.add_session_config_entry(
                    "session.model_external_initializers_file_folder_path", str(model.parent)
                )
            # Without the last argument, a failure now or in a run moves the session to the CPU.
            session = onnxruntime.InferenceSession(
                source, options, self.providers or None, enable_fallback=0
            )
        except Exception as error:
            raise self.refusal(readable(str(error))) from error
        # Even so, a provider whose libraries do not load is only left out.
        if self.provider not in session.get_providers():
            raise self.not_loaded()
        return session, outline

    def refusal(self, cause: str) -> ZooError:
        return ZooError(cause)

    def not_loaded(self) -> Unavailable:
        return Unavailable(f"{self.provider} did not load")
