# Deep Adaptive LiDAR's method on our small networks: one round per frame, and no memory.
# ros2 launch adaptive_lidar_ros pipeline.launch.py config:=paper
/**:
  ros__parameters:
    planner: flow
    completer: fusion
    rays: 156
    rounds: 1
    memory: false
