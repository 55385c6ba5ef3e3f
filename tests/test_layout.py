import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from igserve.v1 import explainer_pb2


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("igserve.cli.main", {"torch", "numpy", "igserve.runtime", "igserve.export"}),
        ("igserve.runtime.rpcs.inspect", {"torch"}),
        ("igserve.runtime.service", {"transformers", "igserve.export", "igserve.client"}),
        ("igserve.runtime.transport.grpc_server", {"torch", "ray"}),
    ],
)
def test_what_each_part_imports(module, absent):
    imported = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert module in imported.split()
    assert not absent.intersection(imported.split())


def test_the_generated_code_is_fresh():
    command = [Path(sys.executable).with_name("buf"), "build", "--as-file-descriptor-set", "--exclude-source-info"]
    built = subprocess.check_output([*command, "-o", "-"], cwd=Path(__file__).parents[1] / "proto")
    (source,) = FileDescriptorSet.FromString(built).file
    for message in source.message_type:
        for field in message.field:
            field.ClearField("json_name")  # buf fills it in, and protoc does not
    assert source == FileDescriptorProto.FromString(explainer_pb2.DESCRIPTOR.serialized_pb), "run `make proto`"
