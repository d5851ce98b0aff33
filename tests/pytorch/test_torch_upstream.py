"""PyTorch's own distributed tests, as cases/upstream.py selects them, on three ranks."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PARTS = 4
SKIPPED = 77  # a rank's status when its test asks for a GPU
FEWEST_PASSES = 20  # in each part


@pytest.mark.parametrize("part", range(PARTS))
def test_pytorchs_own_tests_pass(server, part):
    passes, failures = 0, []
    for name in server.ask(module="upstream")[part::PARTS]:
        ranks = server.ask(module="upstream", case=name, size=3)
        statuses = {status for status, _, _ in ranks}
        passes += statuses == {0}
        if statuses not in ({0}, {SKIPPED}):
            failures.append(
                "\n".join([f"{name} ended with {statuses}:", *(output for _, _, output in ranks)])
            )
    assert not failures, "\n".join(failures)
    assert passes >= FEWEST_PASSES
