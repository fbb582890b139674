"""Only an import that always runs shows that a file is meant as a module."""

import pytest
from support.files import write_wheel

from gpuwheel.wheels.python_imports import certainly_imported
from gpuwheel.wheels.wheel import read_wheel


@pytest.mark.parametrize(
    ("files", "is_imported"),
    [
        ({"demo/__init__.py": "from . import _C"}, True),
        ({"demo/__init__.py": "from demo import _C as native"}, True),
        ({"demo/ops.py": "from ._C import *"}, True),
        ({"demo/nn/__init__.py": "from .. import _C"}, True),
        ({"demo-1.data/purelib/demo/ops.py": "import os, demo._C"}, True),
        ({"demo/nn/ops.py": "from . import _C"}, False),
        ({"demo/ops.py": "try:\n  from . import _C\nexcept ImportError:\n  pass"}, False),
        ({"demo/ops.py": "if TYPE_CHECKING:\n  from . import _C"}, False),
        ({"demo/ops.py": "from . import _C\nprint 1"}, False),
        ({"demo/ops.py": "from . import _C", "demo/__init__.py": "_C = load()"}, False),
        ({"demo/ops.py": "from . import _C", "demo/__init__.py": "from .load import _C"}, False),
        ({"demo/ops.py": "from . import _C", "demo/__init__.py": "from .load import *"}, False),
        ({"demo/ops.py": "import demo._C", "demo/__init__.py": "from .ops import *"}, True),
    ],
)
def test_which_imports_are_certain(tmp_path, files, is_imported):
    wheel = read_wheel(write_wheel(tmp_path, "demo-1-py3-none-any.whl", files))
    assert bool(certainly_imported(wheel, ["demo._C"])) == is_imported
