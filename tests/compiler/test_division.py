"""How a cell's files are dealt to parts."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.compiler.parts.division import ListedFile, divide, estimate_cost


@given(st.lists(st.integers(1, 50), max_size=30), st.integers(1, 8), st.randoms())
def test_each_file_is_in_one_share_whatever_the_order_of_the_calls(costs, count, random):
    files = [ListedFile(f"{number}.cu", str(number), cost) for number, cost in enumerate(costs)]
    shares = divide(files, count)
    assert sorted(itertools.chain(*shares), key=files.index) == files
    assert divide(random.sample(files, len(files)), count) == shares
    loads = [sum(file.cost for file in share) for share in shares]
    assert max(loads) - min(loads) <= max(costs, default=0)


def test_each_part_gets_one_variant_of_every_kernel_and_not_always_the_same():
    kernels, variants = ("bwd", "fwd", "split"), ("bf16", "bf16_causal", "fp16", "fp16_causal")
    files = [ListedFile("api.cpp", "api", estimate_cost(70_000, 0))]
    for kernel, variant in itertools.product(kernels, variants):
        name = f"{kernel}-{variant}"
        files.append(ListedFile(name, name, estimate_cost(400 + 10 * len(name), 1)))
    for share in divide(files, 4):
        names = [file.name.split("-") for file in share if file.name != "api"]
        assert [kernel for kernel, _ in names] == list(kernels)
        assert len({variant for _, variant in names}) == 3
