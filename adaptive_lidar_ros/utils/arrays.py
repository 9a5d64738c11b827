"""Array types by dtype. Docstrings give each array's shape and unit."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
ImageArray: TypeAlias = NDArray[np.uint8]
StructuredArray: TypeAlias = NDArray[np.void]
Array: TypeAlias = NDArray[Any]  # only where the dtype depends on the input
