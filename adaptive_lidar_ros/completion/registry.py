"""The built-in completers by name."""

from .bilateral import complete_bilateral
from .deeplidar import complete_deeplidar
from .fusion import complete_fusion
from .gp import complete_gp
from .interpolate import complete_interpolate
from .protocol import Completer

COMPLETERS: dict[str, Completer] = {
    "gp": complete_gp,
    "fusion": complete_fusion,
    "deeplidar": complete_deeplidar,
    "bilateral": complete_bilateral,
    "interpolate": complete_interpolate,
}
COMPLETER_NETWORKS = {"fusion": ("fusion",), "deeplidar": ("deeplidar",)}  # beside the refiner, which all use
