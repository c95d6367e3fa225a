import pytest
import torch

from support.torch_archives import import_file
from zoo.plugin import ZooError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class RareWrite(torch.nn.Module):
    def forward(self, x):
        y = x.clone()
        if x.max() > 1000:
            y.view(-1)[1] = 5.0
        return y


def test_a_write_that_the_exporter_would_drop_from_a_branch_is_refused(tmp_path):
    torch.jit.script(RareWrite()).save(path := tmp_path / "rare.pt")
    with pytest.raises(ZooError, match="through its view inside a branch"):
        import_file(path, "x=float32[batch,3]")
