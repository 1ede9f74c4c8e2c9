"""Outside a sweep, `cache` is `functools.cache`."""

import copy
import functools
import pickle

import cloudpickle
import pytest

import freshsweep


@freshsweep.cache
def named(n):
    return [n]


@pytest.mark.parametrize("cache", [functools.cache, freshsweep.cache])
def test_it_behaves_as_functools_does(cache):
    calls = []

    def load(n, self=None):
        """Loads."""
        calls.append(n)
        return [n]

    cached = cache(load)
    assert cached(1) is cached(1) and cached(2, self=3) == [2] and calls == [1, 2]
    assert tuple(cached.cache_info()) == (1, 2, None, 2)
    assert cached.cache_parameters() == {"maxsize": None, "typed": False}
    assert (cached.__wrapped__, cached.__name__, cached.__doc__) == (load, "load", "Loads.")
    assert copy.deepcopy(cached) is copy.copy(cached) is cached
    cached.cache_clear()
    assert cached(1) == [1] and calls == [1, 2, 1]
    with pytest.raises(TypeError, match="unhashable"):
        cached([])
    with pytest.raises(TypeError):
        cache("data")

    class Source:
        @cache
        def load(self):
            return [self]

    one, other = Source(), Source()
    assert one.load() is one.load() and other.load() == [other]
    assert Source.load.cache_info().currsize == one.load.cache_info().currsize == 2


def test_it_is_pickled_by_name_or_else_without_its_results():
    @freshsweep.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert pickle.loads(pickle.dumps(named)) is named
    assert fibonacci(30) == 832040
    twin = pickle.loads(cloudpickle.dumps(fibonacci))
    assert twin.cache_info().currsize == 0
    assert twin(30) == 832040 and twin.cache_info().currsize == 31


def test_using_it_imports_nothing_heavy(cli):
    program = "import freshsweep, sys; freshsweep.cache(abs)(1); print(*sys.modules)"
    loaded = set(cli.python("-c", program).stdout.split())
    assert "freshsweep" in loaded and not loaded & {"numpy", "torch", "pydantic", "cloudpickle"}
