"""Other libraries' GPU arrays."""

import gc
import weakref

import numpy as np
import pytest

import stepform as sf
from foreign_arrays import Foreign, address, tensor_in
from reference import assert_equal
from stepform import _core

pytestmark = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.harness])], indirect=True
)
X = np.arange(48, dtype=np.float32).reshape(2, 6, 4)


@pytest.mark.parametrize(
    ("dtype", "code", "bits"),
    [("float32", 2, 32), ("bfloat16", 4, 16), ("bool", 6, 8), ("int64", 0, 64), ("uint8", 1, 8)],
)
def test_a_capsule_is_as_the_specification_says(device, dtype, code, bits):
    array = sf.DeviceArray([3, 5], _core.DType[dtype], 0)
    capsule = array.__dlpack__(max_version=(1, 1), dl_device=(2, 0), copy=False)
    tensor = tensor_in(capsule)
    assert tuple(tensor.device) == array.__dlpack_device__() == (2, 0)
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.ndim) == (code, bits, 1, 2)
    assert (tensor.shape[:2], tensor.strides[:2], tensor.byte_offset) == ([3, 5], [5, 1], 0)
    assert _core.borrow(capsule).dtype == dtype


def test_memory_is_shared_unless_a_copy_is_asked_for(device):
    array = _core.upload(X, 0)
    assert address(_core.borrow(array.__dlpack__(stream=-1))) == address(array)
    copied = _core.borrow(array.__dlpack__(copy=True))
    assert address(copied) != address(array)
    assert_equal(copied.numpy(), X)
    on_host = array.__dlpack__(dl_device=(1, 0))
    assert tuple(tensor_in(on_host).device) == (1, 0)
    with pytest.raises(BufferError):
        array.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="not 0"):
        array.__dlpack__(stream=0)


def test_each_op_takes_and_gives_the_other_librarys_kind(device, stats):
    normalizer = sf.Normalizer(stats, per_timestamp=True)
    for call in (
        normalizer.normalize,
        lambda x: normalizer.unnormalize(x, state=X[:, 0], delta=[True], width=3),
        lambda x: sf.hold_last(x, 4),
        lambda x: sf.convert_rotation(x, "quat_xyzw", "rotvec"),
    ):
        given = Foreign(X)
        result = call(given)
        assert (type(result), given.streams, given.copies) == (Foreign, [1], 0)
        assert_equal(np.asarray(result), call(X))
    out = np.empty_like(X)
    assert normalizer.normalize(Foreign(X), out=out) is out
    assert_equal(out, normalizer.normalize(X))


def test_episodes_share_the_other_librarys_memory_and_batches_are_its_kind(device):
    rows = X.reshape(12, 4)
    actions, state = Foreign(rows), Foreign(np.float64(-rows))
    episodes = sf.Episodes(actions, state, [0, 5, 12])
    assert (address(episodes.actions), actions.copies) == (address(actions.memory), 0)
    recipe = sf.Recipe(horizon=3, delta=[True]).fit(episodes)
    chunker, on_host = recipe.chunker(episodes), recipe.chunker(episodes.to("cpu"))
    for batch in [chunker([0, 4]) | {"frames": [0, 4]}, *sf.ChunkLoader(chunker, 5)]:
        for key, expected in on_host(batch["frames"]).items():
            assert type(batch[key]) is Foreign
            assert_equal(np.asarray(batch[key]), expected)
    y, now = Foreign(X[:, :3].copy()), Foreign(rows[:2])
    commands = recipe.decode_actions(y, now)
    assert (y.copies, now.copies) == (0, 0)
    assert_equal(np.asarray(commands), recipe.decode_actions(X[:, :3], rows[:2]))


def test_a_recipe_serves_half_precision_and_a_history_on_a_gpu(device):
    rows = X.reshape(12, 4)
    recipe = sf.Recipe(horizon=3, delta=[True], state_steps=(-1, 0), slots=[4, 0, 1, 2])
    recipe = recipe.fit(sf.Episodes(rows + 1, rows))
    y, history = np.ones((2, 5, 6), np.float16), X[:, :2].copy()
    for state in (history, _core.upload(history, 0), Foreign(history)):
        commands = recipe.decode_actions(_core.upload(y, 0), state)
        assert_equal(commands.numpy(), recipe.decode_actions(y, state))
    assert_equal(np.asarray(recipe.encode_state(Foreign(history))), recipe.encode_state(history))


def test_an_array_that_is_spread_over_devices_goes_through_the_host(device):
    class Sharded(Foreign):
        def __dlpack_device__(self):
            raise BufferError

    assert_equal(sf.hold_last(Sharded(X), 2), sf.hold_last(X, 2))


def test_a_loan_ends_with_the_call(device):
    given = Foreign(X)
    result, gone = sf.hold_last(given, 2), weakref.ref(given)
    del given
    gc.collect()
    sf.release_memory()
    assert gone() is None
    assert_equal(np.asarray(result), sf.hold_last(X, 2))
