"""Building a variant's folder from its stored parent. Runs in a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from zoo._types.specs import PassSpec
from zoo._build.built import Built
from zoo._build.built import as_built
from zoo._base.events import collected_notes
from zoo._graph.passes import finish
from zoo._graph.passes import load_graphs
from zoo._graph.passes import save_graphs
from zoo._plugins.choice import Choice
from zoo._base.scratch import copy_folder
from zoo._store.integrity import contents_of
from zoo._store.record import Record





def derive(
    parent: Record, folder: Path, dims: Mapping[str, int], passes: Sequence[Choice[PassSpec]]
) -> Built:
    with collected_notes() as notes:
        graphs = finish(load_graphs(parent.model.graphs), dims, passes)
        infos = save_graphs(graphs, folder, "writing the graph")
    if parent.model.assets.exists():
        copy_folder(parent.model.assets, folder / "assets")
    return replace(
        as_built(parent),
        graphs=infos,
        contents=contents_of(folder),
        notes=(*parent.model.notes, *notes),
    )
