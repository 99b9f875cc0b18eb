from tests.datamodules.detection.conftest import bare, root  # noqa: F401
from tests.datamodules.ucf101.conftest import download  # noqa: F401
