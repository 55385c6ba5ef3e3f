import grpc
import pytest
import trustme
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.server import running_server
from igserve.client import Client, IgserveError, Tls
from igserve.client.connection import Connection
from igserve.runtime.transport.security import Security
from tests.examples import PAIR

KEY, OTHER_KEY = "first-key-0123456789", "other-key-0123456789"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name, issuer in {"server": authority, "client": authority, "stranger": trustme.CA()}.items():
        issued = issuer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def code_of(address, **settings):
    with Client(address, retry_seconds=0, **settings) as client:
        try:
            client.list_models()
        except IgserveError as error:
            return error.code
    return StatusCode.OK


def test_keys_over_tls(bundles, pems, igserve, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(f"# the old one\r\n{KEY}\r\n\r\n", "utf-8-sig")
    monkeypatch.setenv("IGSERVE_KEYS", OTHER_KEY)
    flags = "--keys-file", tmp_path / "keys", "--tls-cert", pems / "server", "--tls-key", pems / "server.key"
    with running_server(bundles["bert"], *flags) as server:
        tls = Tls(pems / "ca")
        codes = [code_of(server.address, tls=tls, key=key) for key in (KEY, OTHER_KEY, None, KEY[:-1], f"{KEY}0")]
        assert codes == [StatusCode.OK] * 2 + [StatusCode.UNAUTHENTICATED] * 3
        assert [code_of(server.address, tls=other, key=KEY) for other in (False, True)] == [StatusCode.UNAVAILABLE] * 2
        with Client(server.address, tls=tls) as keyless:
            for call in keyless.attend, keyless.embed, lambda item: next(keyless.explain_stream(item)):
                with pytest.raises(IgserveError, match="needs a key"):
                    call(PAIR)
        with grpc.secure_channel(server.address, tls.credentials()) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1

        command = "predict", "--server", server.address, "--ca", pems / "ca", "--text", "a"
        assert (igserve(*command)[0], igserve(*command, "--key-file", tmp_path / "keys")[0]) == (2, 0)
        monkeypatch.setenv("IGSERVE_KEY", KEY)
        assert igserve(*command)[0] == 0
        assert "key-0123" not in server.log.read_text()


def test_mutual_tls(bundles, pems):
    flags = "--tls-cert", pems / "server", "--tls-key", pems / "server.key", "--tls-client-ca", pems / "ca"
    with running_server(bundles["bert"], *flags) as server:
        own, stranger = (Tls(pems / "ca", pems / name, pems / f"{name}.key") for name in ("client", "stranger"))
        codes = [code_of(server.address, tls=tls) for tls in (own, stranger, Tls(pems / "ca"))]
    assert codes == [StatusCode.OK, StatusCode.UNAVAILABLE, StatusCode.UNAVAILABLE]


@pytest.mark.parametrize(
    ("cause", "flags"),
    [
        ("anyone who reaches", ["--host", "0.0.0.0"]),
        ("anyone who reaches", ["--host", ""]),
        ("anyone who reaches", ["--host", "::", "--tls-cert", "server", "--tls-key", "server.key"]),
        ("metrics take no key", ["--metrics-port", "0", "--metrics-host", "0.0.0.0"]),
        ("needs both", ["--tls-client-ca", "ca"]),
        ("cannot use the TLS files", ["--tls-cert", "server", "--tls-key", "client.key"]),
        ("No such file", ["--keys-file", "missing"]),
        ("16 or more", ["--keys-file", "ca"]),
    ],
)
def test_unsafe_settings_are_refused_before_anything_listens(igserve, pems, monkeypatch, cause, flags):
    monkeypatch.chdir(pems)
    status, _, complaint = igserve("serve", "no-such-bundle", *flags)
    assert status == 2
    assert cause in complaint


def test_an_empty_list_of_keys_is_not_an_open_server(igserve, monkeypatch):
    monkeypatch.setenv("IGSERVE_KEYS", "")
    assert "at least one key" in igserve("serve", "no-such-bundle")[2]


def test_what_may_listen_beyond_loopback(pems):
    mutual = Security(None, pems / "server", pems / "server.key", pems / "ca")
    for security in Security([KEY]), mutual, Security(allow_unauthenticated=True):
        assert security.check("0.0.0.0", "127.0.0.1") is None


@pytest.mark.parametrize(
    ("address", "settings", "is_encrypted"),
    [
        ("example.invalid:1", {}, True),
        ("ipv4:127.0.0.1:1,192.0.2.1:1", {}, True),
        ("example.invalid:1", {"tls": False}, False),
        ("[::1]:1", {}, False),
    ],
)
def test_a_key_leaves_the_machine_only_over_tls(address, settings, is_encrypted):
    class Api:
        secure_channel, insecure_channel = staticmethod(lambda *_: True), staticmethod(lambda *_: False)

    assert Connection(address, key=KEY, **settings).open(Api) is is_encrypted
