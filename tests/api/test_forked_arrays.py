"""What a forked child sees of its parent's shared arrays."""

import os

import pytest

import collrt


@pytest.mark.collrt(1)
@pytest.mark.parametrize("mebibytes", [1, pytest.param(300, marks=pytest.mark.slow)])
def test_a_child_never_sees_its_parents_later_writes(mebibytes):
    arrays = [collrt.zeros(mebibytes << 17, int), collrt.zeros(3, int)]
    for array in arrays:
        array += 7
    changed, announce = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(changed, 1)
            os._exit(any((array != 7).any() for array in arrays))
        finally:
            os._exit(2)
    for array in arrays:
        array += 1
    os.write(announce, b"!")
    assert os.waitpid(child, 0)[1] == 0
