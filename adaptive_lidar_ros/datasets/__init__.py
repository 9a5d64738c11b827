"""Sources of frames: frame directories, KITTI, NYU, bags and synthetic streets."""
