<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>adaptive_lidar_ros</name>
  <version>0.3.0</version>
  <description>
    Aims a steerable LiDAR from the camera image and turns its few returns into dense metric depth.
    The code is under Apache-2.0. The weights in models/ are for non-commercial use only:
    CC BY-NC-SA 4.0, the terms of the data that they learned from.
  </description>
  <maintainer email="maintainers@example.invalid">adaptive_lidar_ros maintainers</maintainer>
  <license file="LICENSE">Apache-2.0</license>
  <license>CC-BY-NC-SA-4.0</license>

  <!-- The Python libraries, most of which have no rosdep key, are in setup.py: see docs/install.md. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>

  <test_depend>cv_bridge</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>sensor_msgs_py</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
