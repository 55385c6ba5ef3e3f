import json
import shutil
import signal

import pytest
import torch
from grpc import StatusCode
from safetensors.torch import load_file, save_file

from benchmarks.server import running_server
from igserve.client import Client, IgserveError
from igserve.runtime.backends import onnx
from igserve.runtime.bundle.files import FILES, MANIFEST, SENTENCE_WEIGHTS, TORCHSCRIPT, WEIGHTS, Bundle, seal
from igserve.runtime.errors import UnsupportedError
from tests import examples
from tests.examples import PAIR


@pytest.fixture
def bundle(bundles, tmp_path):
    return shutil.copytree(bundles["bert"], tmp_path / "bert")


@pytest.fixture
def refused(igserve):
    def check(cause, *arguments):
        status, _, complaint = igserve("serve", "--port", 0, *arguments)
        assert status == 2
        assert cause in complaint.splitlines()[-1]

    return check


@pytest.mark.parametrize("name", [name for name in FILES if name != SENTENCE_WEIGHTS])
def test_one_changed_byte_is_noticed(refused, bundle, name):
    data = bytearray((bundle / name).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle / name).write_bytes(data)
    refused(f"is damaged: {name} does not match", bundle)


def test_a_bundle_from_before_the_files_for_optimum_opens(bundle):
    manifest = json.loads((bundle / MANIFEST).read_text())
    for name in "model.onnx", "config.json", "tokenizer_config.json":
        del manifest["files"][name]
        (bundle / name).unlink()
    (bundle / MANIFEST).write_text(json.dumps(manifest))
    (bundle / "config.json").write_text("a user's own file")
    assert Bundle.open(bundle).manifest.labels == ("red", "green", "blue")


def test_other_damage(refused, bundle):
    refused("no such folder", bundle / "missing")
    refused("has no manifest.json", bundle.parent)
    (bundle / WEIGHTS).unlink()
    refused(f"{WEIGHTS} is missing", bundle)
    manifest = json.loads((bundle / MANIFEST).read_text())
    (bundle / MANIFEST).write_text(json.dumps(manifest | {"format_version": 99}))
    refused("has format 99", bundle)
    (bundle / MANIFEST).write_text(json.dumps(manifest | {"labels": 3}))
    refused("$.labels", bundle)
    (bundle / MANIFEST).write_text("{")
    refused("is damaged: manifest.json", bundle)


def test_bad_settings(refused, client, bundle, bundles):
    refused("2 bundles are named bert", bundle, bundles["bert"])
    refused("unknown device 'tpu'", bundle, "--device", "tpu")
    refused("only the torch backend predicts in", bundle, "--backend", "onnx", "--predict-precision", "float16")
    refused("cuda:99 is not available", bundle, "--device", "cuda:99")
    refused(f"cannot listen on {client.address}", bundle, "--port", client.address.split(":")[1])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where ONNX Runtime has no GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_never_falls_back_to_the_cpu(bundle, monkeypatch):
    monkeypatch.setattr(onnx, "runs_on", lambda device: True)  # as when the provider is listed, and fails to load
    with pytest.raises(UnsupportedError, match="cannot use cuda:0"):
        onnx.OnnxBackend(Bundle.open(bundle).read, torch.device("cuda", 0))


def test_a_server_needs_no_torchscript_and_outlives_its_folder(refused, client, bundle):
    (bundle / TORCHSCRIPT).unlink()
    refused(f"has no {TORCHSCRIPT}", bundle, "--backend", "torchscript")
    with running_server(bundle, "--device", "cpu") as server, Client(server.address) as own:
        shutil.rmtree(bundle)
        assert own.explain(PAIR, steps=5) == client.explain(PAIR, model="bert", steps=5)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_a_result_that_is_not_finite_is_never_a_success(bundle):
    weights = {name: tensor.clone() for name, tensor in load_file(bundle / WEIGHTS).items()}
    manifest = Bundle.open(bundle).manifest
    weights["layers.0.up.weight"][0, 0] = torch.nan  # only the gradient path reads this copy
    save_file(weights, bundle / WEIGHTS)
    seal(bundle, manifest)
    with running_server(bundle, "--device", "cpu") as server, Client(server.address) as client:
        with pytest.raises(IgserveError, match="not finite") as refusal:
            client.explain(PAIR)
        assert refusal.value.code == StatusCode.FAILED_PRECONDITION


@pytest.mark.parametrize("backend", ["torch", "onnx", "torchscript"])
def test_a_bundle_of_format_1_gives_the_answers_that_it_gave_when_it_was_written(tmp_path, backend):
    """Both the bundle and the answers are those of release 0.2.0, less TorchScript's records of source paths."""
    shutil.unpack_archive(examples.FILES / "format-1.tar.xz", tmp_path, filter="data")
    expected = json.loads((tmp_path / "answers.json").read_text())
    with running_server(tmp_path / "bert", "--backend", backend) as server, Client(server.address) as client:
        e = client.explain(PAIR, steps=7)
    assert (e.prediction.origin.bundle_hash, e.prediction.logits) == (
        expected["hash"],
        pytest.approx(expected["logits"], abs=1e-5),
    )
    assert [[w.text, w.score] for w in e.words] == [
        [text, pytest.approx(score, abs=1e-5)] for text, score in expected["words"]
    ]
