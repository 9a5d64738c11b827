"""`fusion`: Deep Adaptive LiDAR's network, which fuses monocular depth with roughly inpainted returns."""

from ..core.prior import downsample_image
from ..model.inputs import encode_returns
from .protocol import CompletionContext, DepthEstimate


def complete_fusion(context: CompletionContext) -> DepthEstimate:
    grid = context.prior.grid_camera
    (log_depth,) = context.model.get_network("fusion")(
        maps=context.prior.maps,
        image=downsample_image(context.image, grid.width, grid.height).transpose(2, 0, 1),
        returns=encode_returns(context.points, context.camera),
    )
    return DepthEstimate(log_depth[0])
