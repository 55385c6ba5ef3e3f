from contextlib import ExitStack
from functools import cache

import pytest
import transformers

from benchmarks.peers import Peer
from benchmarks.server import running_server
from benchmarks.synthetic import FAMILIES, save_checkpoint
from igserve.cli.main import main
from igserve.client import Client
from igserve.export.description import Policy
from igserve.export.exporter import export
from tests.examples import SHORT_WINDOW

transformers.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    return {family: save_checkpoint(root / family, family) for family in FAMILIES}


@pytest.fixture(scope="session")
def peers(checkpoints):
    return {family: Peer(folder) for family, folder in checkpoints.items()}


@pytest.fixture(scope="session")
def bundles(checkpoints, tmp_path_factory):
    """One for each family, and `visible`: the page model again, with that policy and short windows."""
    root = tmp_path_factory.mktemp("bundles")
    for family, folder in checkpoints.items():
        export(str(folder), root / family)
    export(str(checkpoints["markuplm"]), root / "visible", policy=Policy(nodes="visible", max_length=SHORT_WINDOW))
    return {folder.name: folder for folder in sorted(root.iterdir())}


@pytest.fixture(scope="session")
def connect(bundles):
    """Gives a client of a server that has every bundle and the given flags. Each server is started once."""
    with ExitStack() as stack:

        @cache
        def client_with(*flags):
            server = stack.enter_context(running_server(*bundles.values(), "--device", "cpu", *flags))
            return stack.enter_context(Client(server.address))

        yield client_with


@pytest.fixture(scope="session")
def client(connect):
    return connect()


@pytest.fixture
def igserve(capsys):
    """Runs a command, and gives its exit status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def ask(igserve, client):
    """Runs a command against the server."""
    return lambda command, *arguments: igserve(command, "--server", client.address, *arguments)


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
