"""Norse, for the tests that need its live modules; `hapqc.export` takes those.

Norse 1.1 decorates functions with `torch.jit.script`, which the latest torch lacks. Undecorated, they compute
the same. The files that Norse writes are tested from recorded exports instead.
"""

from unittest import mock

import torch

with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    import norse.torch as norse
    from norse.torch.functional.reset import reset_subtract

__all__ = ["norse", "reset_subtract"]
