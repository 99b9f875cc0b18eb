import subprocess
import sys


def test_the_package_imports_neither_torch_nor_fsspec():
    code = "import sys, stoker.storage; print(*{'torch', 'fsspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
