"""From dense depth to what a navigation stack takes: an obstacle cloud, a planar scan, a thinned cloud."""

from .extraction import Obstacles, find_obstacles
from .scan import BODY_FROM_OPTICAL
from .thinning import thinned

__all__ = ["BODY_FROM_OPTICAL", "Obstacles", "find_obstacles", "thinned"]
