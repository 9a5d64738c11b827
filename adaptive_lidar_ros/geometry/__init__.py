"""The camera, its calibration, poses, the transform buffer and the ground."""
