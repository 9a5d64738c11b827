"""ROS messages to arrays and back, for rclpy and rosbags alike. Nothing here imports rclpy."""
