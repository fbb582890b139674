import os

import pytest
from hypothesis import settings
from support.cli import Gpuwheel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No AWS client may look for real credentials, in files or at a metadata address.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
}


@pytest.fixture
def gpuwheel(tmp_path):
    return Gpuwheel(tmp_path)
