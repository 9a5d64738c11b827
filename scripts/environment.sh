# Sourced by the scripts. Sets `root`, `python_version` and `venv`: each Python version has its own environment.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python_version=$(<"$root/.python-version")
venv=$root/.venv
if [[ ${ADAPTIVE_LIDAR_PYTHON:-$python_version} != "$python_version" ]]; then
    python_version=$ADAPTIVE_LIDAR_PYTHON
    venv=$root/.venv-$python_version
fi
venv=$(realpath --canonicalize-missing --no-symlinks "${ADAPTIVE_LIDAR_VENV:-$venv}")

# The environment brings its own ROS 2, which must not mix with one that this shell has sourced.
if [[ ${ROS_DISTRO:-} ]]; then
    unset PYTHONPATH LD_LIBRARY_PATH AMENT_PREFIX_PATH RMW_IMPLEMENTATION ROS_DISTRO ROS_LOCALHOST_ONLY
fi
# The ROS 2 wheels set this once they have put one environment's libraries on the path.
unset _ROS_WHEELS_BOOTSTRAP_COMPLETE
