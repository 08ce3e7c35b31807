"""Turn each group into a kernel program, or say why not. The model stays as it is, and no matrix is read."""

from matcher.lower.context import UnsupportedError
from matcher.lower.groups import Lowered, Lowerer, Placement
from matcher.lower.kernel import Kernel

__all__ = ["Kernel", "Lowered", "Lowerer", "Placement", "UnsupportedError"]
