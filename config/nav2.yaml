# Node parameters for Nav2. The matching costmap layer is in nav2_costmap.yaml.
/**:
  ros__parameters:
    model: indoor             # driving for a robot on roads
    target_frame: base_link
    voxel_m: 0.05             # the costmap's resolution
    max_range_m: 8.0
    obstacle_height_m: 0.08
    scan_range_m: 8.0
