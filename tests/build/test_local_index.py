"""What a container is shown of a package index on the disk."""

import pytest
from support.files import write_files

from gpuwheel.build.container.local_index import folders_of_index


@pytest.mark.parametrize(
    ("links", "more"),
    [
        (["a-1.whl#sha256=00", "https://example.org/a-2.whl", "../"], []),
        (["../../files/a-1.whl"], ["files"]),
        (["../../the%20pool/aa/a-1.whl", "../../the%20pool/bb/a-2.whl"], ["the pool"]),
    ],
)
def test_it_gets_the_files_that_the_pages_link_to(tmp_path, links, more):
    write_files(tmp_path, {"simple/a/index.html": "".join(f'<a href="{link}">a</a>' for link in links)})
    assert folders_of_index(tmp_path / "simple") == [tmp_path / name for name in ("simple", *more)]
