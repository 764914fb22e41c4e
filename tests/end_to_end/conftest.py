import pytest

from benchmarks.wrong_repairs.product import Product


@pytest.fixture(scope="module")
def product():
    with Product() as product:
        yield product


@pytest.fixture
def fix(product):
    return lambda text, unsafe=True, **others: product.fix(text, unsafe, {f"{n}.py": t for n, t in others.items()})
