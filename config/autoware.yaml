# What Autoware's point cloud filters accept: PointXYZIRC, here in base_link.
/**:
  ros__parameters:
    target_frame: base_link
    layout: XYZIRC
    voxel_m: 0.1
    max_range_m: 100.0
