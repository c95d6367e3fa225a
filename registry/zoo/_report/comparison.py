"""What `zoo compare` found."""

from zoo._base.documents import FORMAT
from zoo._types.model import Agreement


class CompareResult(Agreement, frozen=True, kw_only=True):
    """How far `other` gives the answers of `name`."""

    format: int = FORMAT
    name: str
    backend: str
    other: str
    other_backend: str
    task: str | None
    """None where it is the graphs' outputs that were compared."""
    floor: float | None

    def to_html(self) -> str:
        """One page that needs no other file. It holds the items that differ most."""
        from zoo._report.comparison_page import comparison_page

        return comparison_page(self, *sides(self))

    def _repr_html_(self) -> str:
        from zoo._report.page import framed

        return framed(self.to_html(), "Comparison")


def sides(result: CompareResult) -> tuple[str, str]:
    """What tells the two apart: their names, their backends, or both."""
    if result.backend == result.other_backend:
        return result.name, result.other
    return f"{result.name} on {result.backend}", f"{result.other} on {result.other_backend}"
