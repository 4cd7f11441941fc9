"""The original Marlin product, alone and for a group of experts."""

import pytest

from tests.llm.kernels.layers import Format

pytestmark = pytest.mark.units

GROUPED, PER_COLUMN = Format("u4b8", 128), Format("u4b8", -1)
FORMATS = pytest.mark.parametrize("format", [GROUPED, PER_COLUMN], ids=str)
SLICES = pytest.mark.parametrize(
    "columns", [slice(0, 128), slice(64, 256), slice(256, 512), slice(448, 512)], ids=str
)


@pytest.mark.parametrize(("format", "k", "n"), [(GROUPED, 384, 192), (PER_COLUMN, 320, 384)])
@pytest.mark.parametrize("rows", [1, 8, 9, 16, 17, 64, 65, 129, 200])
def test_row_counts_on_both_sides_of_each_step(problems, format, rows, k, n):
    problems.classic(format, rows, k, n).check()


@FORMATS
def test_a_k_that_goes_round_the_pipeline_many_times(problems, format):
    problems.classic(format, 13, 2304, 384).check()


@pytest.mark.parametrize("n", [64, 192])
def test_more_slabs_of_rows_than_the_workspace_has_locks_for(problems, n):
    problems.classic(GROUPED, 17 * 64 + 5, 256, n).check()


@FORMATS
@SLICES
@pytest.mark.parametrize("rows", [5, 70])
def test_a_slice_of_the_columns(problems, format, columns, rows):
    problems.classic(format, rows, 384, 512, columns=columns).check()


@FORMATS
@SLICES
def test_a_slice_of_each_experts_columns(problems, format, columns):
    problems.grouped(format, [5, 20], 384, 512, columns=columns).check()


@FORMATS
@pytest.mark.parametrize("counts", [[16, 0, 1], [17, -3, 32], [0, 64, 49, 8], [0, 0]], ids=str)
def test_experts_with_few_rows_or_none(problems, format, counts):
    problems.grouped(format, counts, 256, 192).check()


def test_only_the_active_experts_run(problems):
    problems.grouped(GROUPED, [4, 9, 7, 2], 256, 128, active=[3, 1]).check()
