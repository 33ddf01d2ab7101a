"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

import lazy_loader

from widemargin.compatibility import make_old_modules_importable

__version__ = "0.2.0"

# Each name in `__init__.pyi` is imported on first use, because some need Arrow or Matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

make_old_modules_importable()
