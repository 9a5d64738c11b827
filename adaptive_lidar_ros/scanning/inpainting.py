"""Morphological inpainting of sparse depth, after Ku, Harakeh and Waslander (2018)."""

import cv2
import numpy as np

from ..utils.arrays import FloatArray


def inpaint_depth(depth_m: FloatArray) -> FloatArray:
    """Fill the zeros of (H, W) `depth_m`, unless it is all zero. Near surfaces dilate over far ones."""
    has_depth = depth_m > 0
    sparse_inverse = np.divide(1, depth_m, out=np.zeros(depth_m.shape, np.float32), where=has_depth)
    diamond_kernel = (np.abs(np.mgrid[-2:3, -2:3]).sum(axis=0) <= 2).astype(np.uint8)
    inverse_depth = cv2.morphologyEx(
        cv2.dilate(sparse_inverse, diamond_kernel), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)
    )
    kernel_size = 7
    while has_depth.any() and not inverse_depth.all():
        dilated = cv2.dilate(inverse_depth, np.ones((kernel_size, kernel_size), np.uint8))
        inverse_depth = np.where(inverse_depth > 0, inverse_depth, dilated)
        kernel_size = 31
    filled_m, is_gap = depth_m.astype(np.float32), ~has_depth & has_depth.any()
    np.divide(1, cv2.medianBlur(inverse_depth, 5), out=filled_m, where=is_gap)
    return filled_m
