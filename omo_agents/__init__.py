"""Independent learners, joint regret and certified equilibria for monotone games.

The names in `__init__.pyi` are imported on first use, so importing this costs almost nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
