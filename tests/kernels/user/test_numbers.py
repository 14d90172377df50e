from hypothesis import given
from hypothesis import strategies as st

from gemmeter.kernels.user.loader import UserKernel
from gemmeter.kernels.user.numbers import _numbers, numbers_in


def test_only_what_the_function_reaches_is_read_and_the_files_beside_it(tmp_path):
    (tmp_path / "tiles.py").write_text('SOURCE = "kernel.cuh"\nwidth = 96\n')
    (tmp_path / "kernel.cuh").write_text("if (size_m <= 24u && N % 1'024 == 0) x = 0.5f;")
    (tmp_path / "k.py").write_text("""import tiles
TABLE = {(1280, 8_192): 3}
UNUSED = 777
def choose(n, k): return TABLE.get((n, k))
def other(a, b): return 555
def f(a, b, fp16=False): return choose(*b.shape) or 10**12
""")
    found = numbers_in(UserKernel.of(f"{tmp_path}/k.py:f[BLOCK=48]"))
    assert [number.value for number in found] == [10, 12, 1280, 8192, 3, 96, 24, 1024, 48]
    assert [number.sides for number in found[-4:-1]] == ["kmn", "m", "n"]


def test_constants_count_where_they_are_used_and_so_do_their_products():
    found = _numbers("#define HEADS 20\nWIDTH, DEPTH = 64, 5\nif (n == 3 * HEADS * WIDTH) x;")
    assert [value for value, sides in found if sides == "n"] == [3, 20, 64, 3840]


@given(st.text("0123456789_' mnkAB*,<=.;\n"))
def test_any_text_gives_sizes_that_can_be_tried(text):
    assert all(1 < number.value <= 2**18 and number.sides for number in _numbers(text))
