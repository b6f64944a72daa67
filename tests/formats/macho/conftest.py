import pytest

from tests.formats.macho.build import BOTH_FORMATS, OTHER_BUILDS

_SLOW = [pytest.param(build, marks=pytest.mark.slow) for build in BOTH_FORMATS[1:] + OTHER_BUILDS]


@pytest.fixture(params=[BOTH_FORMATS[0], *_SLOW], ids=str)
def build(request):
    """Every architecture, fixup format and linker."""
    return request.param
