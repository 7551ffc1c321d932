import pytest

from tests.plugins.guide_files import write_plugins


@pytest.fixture(scope="session")
def plugin_paths(tmp_path_factory):
    """One copy for all tests, so that each kernel compiles once."""
    return write_plugins(tmp_path_factory.mktemp("plugins"))
