import pytest

from benchmarks.wrong_repairs.product import Product


@pytest.fixture(scope="module")
def product():
    with Product() as product:
        yield product
