"""SkipLayerNormalization: the layer norm of an input, a residual and a bias."""

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.norms import skip_norm
from zoo_plugins.passes.lowering.site import Site


class LowerSkipLayerNorm(Lowering):
    op_types = ("SkipLayerNormalization",)

    def expand(self, site: Site) -> Results:
        return skip_norm(site, centre=True)
