"""Static analysis of what a flow can touch, and of the most calls that it can make."""

from flux.lang.cost_analysis.bounds import Bound, Formula, Quantity, Unknown
from flux.lang.cost_analysis.findings import Footprint, Line, Opening, Use, Wait
from flux.lang.cost_analysis.walk import Loader, footprint

__all__ = [
    "Bound",
    "Footprint",
    "Formula",
    "Line",
    "Loader",
    "Opening",
    "Quantity",
    "Unknown",
    "Use",
    "Wait",
    "footprint",
]
