"""A value comes back from its file as it was, privately, and without being copied."""

import gc

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from freshsweep.trials.caching import mapped
from freshsweep.trials.caching.fingerprint import Fingerprint


@pytest.fixture
def stored(tmp_path):
    def store(value):
        with open(tmp_path / "value", "wb") as file:
            mapped.write(file, value, {})
        return read

    def read():
        with open(tmp_path / "value", "rb") as file:
            return mapped.read(file, {})

    return store


def mapped_files():
    return psutil.Process().memory_maps(grouped=False)


GRID = np.arange(600.0).reshape(20, 30)
ARRAYS = [
    GRID,
    GRID.T,
    GRID[::-2, 5:9],
    GRID[:0],
    np.array(3),
    np.broadcast_to(GRID[0], (4, 30)),
    np.array(["a", "bc"]),
    np.array([{}, None]),
    np.arange(4).astype("datetime64[s]"),
    np.rec.array([(1, 2.0)], dtype="i1,>f8"),
    np.ma.masked_less(GRID, 7),
]


@pytest.mark.parametrize("array", ARRAYS)
def test_an_array_keeps_its_values_and_its_form(stored, array):
    copy = stored(array)()
    assert (type(copy), copy.dtype, copy.shape) == (type(array), array.dtype, array.shape)
    assert copy.flags.writeable == array.flags.writeable
    assert copy.tolist() == array.tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.cfloat, torch.uint16])
def test_a_tensor_keeps_its_values_and_its_form(stored, dtype):
    grid = torch.tensor(GRID).to(dtype)
    tensors = [grid, grid.t()[3:], grid[0, 0].clone(), grid[:0].clone()]
    for copy, tensor in zip(stored(tensors)(), tensors, strict=True):
        assert (copy.dtype, copy.stride()) == (dtype, tensor.stride())
        assert copy.tolist() == tensor.tolist()


def test_views_and_tied_weights_stay_shared_within_a_copy_and_not_between_copies(stored):
    array, model = np.zeros(1000), torch.nn.Sequential(*(torch.nn.Linear(30, 30) for _ in "ab"))
    model[1].weight = model[0].weight
    tensor = torch.from_numpy(array)
    read = stored((array[10:], array, tensor[5::5], model, torch.eye(3).to_sparse()))
    tail, whole, every_fifth, model, sparse = read()
    whole[10] = 7
    assert tail[0] == every_fifth[1] == 7 and not read()[1].any()
    assert model[1].weight is model[0].weight and model[0].weight.data_ptr() % 64 == 0
    model(torch.ones(30)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert not torch.equal(model[0].weight, read()[3][0].weight)
    assert torch.equal(sparse.to_dense(), torch.eye(3))


def test_large_values_lie_in_the_mapping_which_goes_with_them(stored, tmp_path):
    frame = pd.DataFrame({"x": np.arange(1e5), "name": ["a", "b"] * 50_000})
    dataset = torch.utils.data.TensorDataset(torch.ones(100_000))
    copy = stored({"frame": frame, "dataset": dataset})()
    (region,) = (one.addr for one in mapped_files() if one.path == str(tmp_path / "value"))
    memory = range(*(int(address, 16) for address in region.split("-")))
    assert copy["frame"].equals(frame) and copy["frame"]["x"].to_numpy().ctypes.data in memory
    assert copy["dataset"].tensors[0].data_ptr() in memory
    del copy
    gc.collect()
    assert str(tmp_path / "value") not in [one.path for one in mapped_files()]


def key(value):
    return Fingerprint(lambda named: getattr(named, "__qualname__", None)).of(value)


def test_equal_values_that_pickle_differently_have_one_key():
    word, ring, other_ring = "train", [], []
    ring.append(ring)
    other_ring.append(other_ring)
    assert key((word, word)) == key((word, "".join(word)))
    assert key(frozenset([0, 8, 16])) == key(frozenset([16, 8, 0]))
    assert key([torch.ones(3), np.ones(3), ring]) == key([torch.ones(3), np.ones(3), other_ring])


def test_values_that_a_function_can_tell_apart_have_different_keys():
    values = [1, 1.0, True, "1", b"1", (1,), [1], 0.0, -0.0, None, ((1,), 2), (1, (2,)), {1: 2}]
    values += [torch.ones(1), torch.zeros(1), torch.zeros(1).int(), np.ones(1), np.zeros(1)]
    assert len(set(map(key, values))) == len(values)
