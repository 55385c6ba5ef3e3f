import ast
import gc
import os
import signal
import subprocess
import sys
import weakref
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from igserve.runtime.service import Service
from igserve.runtime.settings import Settings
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


def imports_by_module():
    """Wherever they stand in a file, and for types alone too."""
    roots = [Path(__file__).parents[1] / folder for folder in ("proto", "runtime", "export", "clients/python")]
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for root in roots
        for file in root.rglob("*.py")
    }

    def imported_by(file):
        statements = [node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ImportFrom)]
        names = [(f"{node.module}.{alias.name}", node.module) for node in statements for alias in node.names]
        return {
            whole if whole in files else module for whole, module in names if module and module.startswith("igserve")
        }

    return {name: imported_by(file) for name, file in files.items()}


@pytest.mark.parametrize("depth", [None, 3], ids=["modules", "the runtime's packages"])
def test_there_are_no_import_cycles(depth):
    graph = TopologicalSorter()
    for module, imported in imports_by_module().items():
        own, *others = (".".join(name.split(".")[:depth]) for name in (module, *imported))
        graph.add(own, *(set(others) - {own}))
    assert len(list(graph.static_order())) > 20


def test_a_service_leaves_its_process_as_it_was_and_frees_its_models(bundles):
    def settings():
        return dict(os.environ), gc.get_freeze_count(), signal.getsignal(signal.SIGTERM)

    before, service = settings(), Service([bundles["bert"]], Settings("cpu"))
    assert settings() == before
    model = service._models["bert"]._model
    kept = [weakref.ref(each) for each in (model, model.embedder.words, model.layers[0].up)]
    gc.disable()  # so that only reference counts free it
    try:
        service.close()
        del service, model
        assert [each() for each in kept] == [None] * 3
    finally:
        gc.enable()
