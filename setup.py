"""One ament_python package, built by colcon or by pip."""

import sys
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "adaptive_lidar_ros"
MANIFEST = ElementTree.parse(Path(__file__).with_name("package.xml"))
# A Jetson's kernel release ends in -tegra. Its GPU build comes from NVIDIA, and must not be replaced.
CUDA_HOST = "sys_platform == 'linux' and (platform_machine == 'x86_64' or 'tegra' in platform_release)"
OTHER_HOST = "sys_platform != 'linux' or (platform_machine != 'x86_64' and 'tegra' not in platform_release)"
# `colcon build --symlink-install` runs this away from models/, and the linked code finds the checkout's.
MODELS = [f"{NAME}.models"] if Path("models").is_dir() else []

# Otherwise pip reports only that no version of onnxruntime exists.
if sys.version_info >= (3, 15):
    sys.exit(
        f"{NAME} needs Python 3.10 to 3.14: ONNX Runtime has no build for {sys.version.split()[0]}. "
        "In the checkout, run scripts/setup, which installs it into .venv with Python 3.14."
    )

setup(
    name=NAME,
    version=MANIFEST.findtext("version"),
    description="Aim a steerable LiDAR from the camera image; turn its returns into dense depth.",
    license="Apache-2.0 (code), CC-BY-NC-SA-4.0 (weights)",
    python_requires=">=3.10",  # rclpy is built for its distribution's Python, which is 3.10 on Humble.
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), *MODELS],
    package_dir={f"{NAME}.models": "models"},
    package_data={
        NAME: ["py.typed"],
        f"{NAME}.nodes": ["*.xml"],
        f"{NAME}.evaluation": ["*.html"],
        f"{NAME}.models": ["*.md", "*/*"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", list(map(str, Path("launch").glob("*.launch.*")))),
        (f"share/{NAME}/config", list(map(str, Path("config").glob("*.*")))),
    ],
    install_requires=[
        "huggingface_hub",
        "lz4",
        "mcap",
        "numpy>=1.22",  # pointcloud2 fails to import on 1.21, though it does not say so.
        "onnx>=1.17",
        # The GPU build also runs without a GPU. The two must never be installed together.
        f"onnxruntime-gpu>=1.21; {CUDA_HOST}",
        f"onnxruntime>=1.21; {OTHER_HOST}",
        "opencv-python-headless>=4.8",
        "pointcloud2",
        "psutil",
        "pydantic>=2",
        "pillow>=10",
        "pyyaml",
        "rosbags>=0.11",
        "rosbags-image",
        "safetensors",
        "scipy>=1.10",
        "tabulate>=0.9",
        "threadpoolctl>=3",
        "tqdm",
        "typer>=0.12",
        "zstandard",
    ],
    extras_require={
        # ROS 2 Jazzy for a machine without ROS. Unpinned, these names resolve to another distribution.
        "ros": [
            "ros-rclpy[fastrtps]==7.1.*",
            "ros-diagnostic-msgs==5.3.*",
            "ros-nav-msgs==5.3.*",
            "ros-sensor-msgs==5.3.*",
        ],
        "report": ["jinja2", "matplotlib>=3.8"],
        "view": ["rerun-sdk>=0.47"],
        "train": ["h5py", "onnx-ir", "onnxscript", "timm", "torch"],
        "test": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-psutil",
            "types-PyYAML",
            "types-tabulate",
            "types-tqdm",
        ],
    },
    entry_points={
        "console_scripts": [
            f"adaptive-lidar = {NAME}.cli.main:main",
            f"planner_node = {NAME}.nodes.main:planner",
            f"sim_driver_node = {NAME}.nodes.main:sim_driver",
            f"completion_node = {NAME}.nodes.main:completion",
            f"densifier_node = {NAME}.nodes.main:densifier",
            f"pipeline_node = {NAME}.nodes.main:pipeline",
            f"player_node = {NAME}.nodes.main:player",
        ]
    },
)
