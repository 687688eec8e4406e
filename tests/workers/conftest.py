import pytest

from pools import Pools


@pytest.fixture
async def pools(tmp_path):
    async with Pools(tmp_path) as made:
        yield made
