"""The ROS 2 nodes. They convert and publish; the method itself is in `pipeline.py`."""
