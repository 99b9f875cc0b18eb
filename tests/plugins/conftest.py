from tests.datamodules.detection.conftest import bare, root  # noqa: F401
