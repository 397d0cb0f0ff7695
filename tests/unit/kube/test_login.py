import asyncio
import base64
import json
import ssl
import sys
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from makeway.kube.client import login
from makeway.kube.client.http import ApiClient, NotLeader, StatusError, Unreachable
from makeway.kube.client.login import connect
from makeway.kube.tls import pki
from makeway.model.errors import MakewayError
from makeway.sandbox.pki import create_pki
from tests.harness.tunnel import Tunnel


def kubeconfig(path, name="a", *, server="http://127.0.0.1:1", current=True, cluster=(), **user):
    config = {
        "current-context": name if current else "",
        "clusters": [{"name": name, "cluster": {"server": server, **dict(cluster)}}],
        "users": [{"name": name, "user": user or {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def plugin(code):
    version = "client.authentication.k8s.io/v1"
    return {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}


def plugin_reading(path, **status):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    status = f"{{'token': open({str(path)!r}).read(), **{status}}}"
    return plugin(f"import json; print(json.dumps({{**{answer}, 'status': {status}}}))")


async def token_of(connection):
    return dict((await connection.credentials()).headers)["Authorization"].split(" ", 1)[1]


@pytest.fixture
async def server():
    """Accepts the token `good` alone, and notes each request's method."""

    async def answer(request):
        running.seen.append(request.method)
        is_good = request.headers["Authorization"] == "Bearer good"
        return web.json_response({}, status=200 if is_good else 401)

    async with RawTestServer(answer) as running:
        running.seen, running.address = [], str(running.make_url(""))
        yield running


async def test_the_first_file_of_a_list_names_the_context(tmp_path, monkeypatch):
    files = [tmp_path / "none", kubeconfig(tmp_path / "a"), kubeconfig(tmp_path / "b", "b")]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert await token_of(connect(None, None)) == "a"
    assert await token_of(connect(None, "b")) == "b"
    assert connect(files[2], None).namespace == "b"


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
async def test_a_rotated_token_is_picked_up_after_a_401(tmp_path, server, source):
    token = tmp_path / "token"
    token.write_text("old\n")
    user = {source: "token" if source == "tokenFile" else plugin_reading(token)}
    connection = connect(kubeconfig(tmp_path / "config", server=server.address, **user), None)
    async with ApiClient(connection) as client:
        with pytest.raises(StatusError, match="rejected the credentials"):
            await client.request("GET", "/")
        token.write_text("good\n")
        await asyncio.gather(*(client.request("GET", "/") for _ in range(5)))


async def test_a_plugin_is_run_again_before_its_token_expires(tmp_path):
    token = tmp_path / "token"
    token.write_text("old")
    expiring = plugin_reading(token, expirationTimestamp="2001-01-01T00:00:00Z")
    connection = connect(kubeconfig(tmp_path / "config", exec=expiring), None)
    token.write_text("new")
    assert await token_of(connection) == "new"


async def test_a_kubeconfig_that_changes_its_cluster_does_not_move_the_operator(tmp_path):
    connection = connect(kubeconfig(tmp_path / "config"), None)
    kubeconfig(tmp_path / "config", server="http://127.0.0.1:2", token="other")
    await connection.refresh(await connection.credentials())
    assert await token_of(connection) == "a"


async def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(pki.renewed({}, {"x"}, datetime.now(UTC))["ca.crt"])
    (tmp_path / "namespace").write_text("home")
    (tmp_path / "token").write_text("first")
    monkeypatch.setattr(login, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    connection = connect(None, None)
    (tmp_path / "token").write_text("second")
    await connection.refresh(await connection.credentials())
    assert (connection.server, connection.namespace) == ("https://127.0.0.1:1", "home")
    assert await token_of(connection) == "second"


@pytest.mark.parametrize(
    ("options", "context", "words"),
    [
        ({"current": False}, None, "no current context"),
        ({}, "nope", "no context named 'nope'"),
        ({"server": "localhost"}, None, "no http.s. server"),
        ({"tokenFile": "absent"}, None, "No such file"),
        ({"exec": plugin("exit('log in\\nfirst')")}, None, "plugin failed.*log in first"),
        ({"cluster": {"proxy-url": "socks5://127.0.0.1:1"}}, None, "SOCKS is not supported"),
        ({"cluster": {"proxy-url": "127.0.0.1:1"}}, None, "proxy-url is not an http"),
        ({"cluster": {"proxy-url": "http://u:secret@127.0.0.1:x"}}, None, "proxy-url is not"),
        ({"cluster": {"proxy-url": 3128}}, None, "proxy-url is not"),
        ("{{{", None, "cannot use the kubeconfig"),
        ("just words", None, "malformed"),
        ("", None, "missing or empty"),
    ],
)
def test_a_bad_kubeconfig_is_explained_in_one_line(tmp_path, options, context, words):
    path = tmp_path / "config"
    path.write_text(options) if isinstance(options, str) else kubeconfig(path, **options)
    with pytest.raises(MakewayError, match=words) as raised:
        connect(path, context)
    assert "\n" not in str(raised.value) and "secret" not in str(raised.value)


async def test_a_write_is_not_sent_if_the_lease_lapses_while_it_connects(tmp_path, server):
    connection = connect(kubeconfig(tmp_path / "config", server=server.address, token="good"), None)
    verdicts = iter([True, False])
    async with ApiClient(connection, may_write=lambda: next(verdicts)) as client:
        with pytest.raises(NotLeader):
            await client.request("POST", "/", body={})
        await client.request("GET", "/")
    assert server.seen == ["GET"]


async def test_tls_server_name_and_impersonation_are_honoured(tmp_path):
    files = pki.renewed({}, {"api.example.com"}, datetime.now(UTC))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    login.load_key_pair(tls, files["tls.crt"].decode(), files["tls.key"].decode())
    (tmp_path / "ca").write_bytes(files["ca.crt"])

    async def who(request):
        return web.Response(text=request.headers["Impersonate-User"])

    async def ask(**cluster):
        path = tmp_path / "config"
        cluster["certificate-authority"] = "ca"
        kubeconfig(path, server=str(running.make_url("")), cluster=cluster, **{"as": "viewer"})
        async with ApiClient(connect(path, None)) as client:
            return await client.request("GET", "/")

    running = RawTestServer(who)
    await running.start_server(ssl=tls)
    async with running:
        assert await ask(**{"tls-server-name": "api.example.com"}) == b"viewer"
        with pytest.raises(Unreachable, match="certificate verify failed"):
            await ask()


@pytest.fixture
def keys(tmp_path):
    """An authority and its certificate, which serves for both ends; another pair is in other/."""
    (tmp_path / "other").mkdir()
    create_pki(tmp_path / "other")
    return create_pki(tmp_path)


@pytest.fixture
async def strict_server(tmp_path, keys):
    """Wants a client certificate, and answers with its serial number."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys.ca)
    tls.load_verify_locations(tmp_path / "other/ca.crt")
    tls.load_cert_chain(keys.certificate, keys.key)
    tls.verify_mode = ssl.CERT_REQUIRED

    async def who(request):
        return web.Response(text=request.transport.get_extra_info("peercert")["serialNumber"])

    running = RawTestServer(who)
    await running.start_server(ssl=tls)
    async with running:
        running.tls = tls
        yield running


def by_certificate(folder, server, cluster=(), **user):
    cluster = {"certificate-authority": "ca.crt", **dict(cluster)}
    user = user or {"client-certificate": "server.crt", "client-key": "server.key"}
    return connect(kubeconfig(folder / "config", server=server, cluster=cluster, **user), None)


def serial_of(path):
    return x509.load_pem_x509_certificate(path.read_bytes()).serial_number


async def serial_seen(client):
    return int(await client.request("GET", "/"), 16)


@pytest.mark.parametrize("source", ["files", "data", "exec"])
async def test_a_client_certificate_logs_in(tmp_path, keys, strict_server, source):
    pair = {"client-certificate": keys.certificate, "client-key": keys.key}
    status = {
        "clientCertificateData": keys.certificate.read_text(),
        "clientKeyData": keys.key.read_text(),
    }
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    user = {
        "files": {field: path.name for field, path in pair.items()},
        "data": {f"{f}-data": base64.b64encode(p.read_bytes()).decode() for f, p in pair.items()},
        "exec": {"exec": plugin(f"print({json.dumps({**answer, 'status': status})!r})")},
    }[source]
    connection = by_certificate(tmp_path, str(strict_server.make_url("")), **user)
    async with ApiClient(connection) as client:
        assert await serial_seen(client) == serial_of(keys.certificate)
        first = await connection.credentials()
        again = await connection.refresh(first)  # the loader's temporary files are gone by now
        assert again is not first and again == first


async def test_a_renewed_client_certificate_is_used_on_a_new_connection(
    tmp_path, keys, strict_server
):
    connection = by_certificate(tmp_path, str(strict_server.make_url("")))
    async with ApiClient(connection) as client:
        old = await serial_seen(client)
        for path in (keys.certificate, keys.key):
            (tmp_path / "other" / path.name).replace(path)
        await connection.refresh(await connection.credentials())
        assert await serial_seen(client) == serial_of(keys.certificate) != old


async def test_a_bundle_may_have_comments_in_any_language(tmp_path, keys, strict_server):
    keys.ca.write_bytes("# Főtanúsítvány\n".encode() + keys.ca.read_bytes())
    async with ApiClient(by_certificate(tmp_path, str(strict_server.make_url("")))) as client:
        assert await serial_seen(client)


@pytest.mark.parametrize(
    ("authority", "certificate", "key", "words"),
    [
        ("ca.crt", "server.crt", None, "needs a client-key"),
        ("ca.crt", "server.crt", "other/server.key", "cannot be used: key values mismatch"),
        ("ca.crt", "server.key", "server.key", "cannot be used: not valid PEM"),
        ("ca.crt", "server.crt", "PKCS8", "has a passphrase"),
        ("ca.crt", "server.crt", "TraditionalOpenSSL", "has a passphrase"),
        ("server.key", "server.crt", "server.key", "authority is not a PEM certificate"),
    ],
)
def test_a_bad_certificate_is_named(tmp_path, keys, authority, certificate, key, words):
    if "passphrase" in words:
        locked = serialization.load_pem_private_key(keys.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            getattr(serialization.PrivateFormat, key),
            serialization.BestAvailableEncryption(b"words"),
        )
        (tmp_path / key).write_bytes(locked)
    user = {"client-certificate": certificate, **({"client-key": key} if key else {})}
    with pytest.raises(MakewayError, match=words):
        by_certificate(
            tmp_path, "https://127.0.0.1:1", {"certificate-authority": authority}, **user
        )


@pytest.mark.parametrize("start", ["http://", "http://me:p%40ss@", "https://"])
async def test_proxy_url_is_the_way_to_the_server(tmp_path, keys, strict_server, start):
    password = f"Basic {base64.b64encode(b'me:p@ss').decode()}" if "@" in start else None
    tls = strict_server.tls if start == "https://" else None
    with Tunnel(strict_server.port, authorization=password, tls=tls) as tunnel:
        cluster = {"proxy-url": start + tunnel.address}
        async with ApiClient(by_certificate(tmp_path, "https://127.0.0.1:1", cluster)) as client:
            assert await serial_seen(client) == serial_of(keys.certificate)
    assert (tunnel.asked, tunnel.authorizations) == ({"127.0.0.1:1"}, {password})


async def test_a_proxy_that_fails_is_named_and_its_password_is_not(tmp_path, keys):
    async def complaint(address):
        cluster = {"proxy-url": f"http://me:secret@{address}"}
        async with ApiClient(by_certificate(tmp_path, "https://127.0.0.1:1", cluster)) as client:
            with pytest.raises(Unreachable) as raised:
                await client.request("GET", "/")
        return str(raised.value).partition("127.0.0.1:1: ")[2]

    with Tunnel(1, authorization="another") as tunnel:
        refusal = await complaint(tunnel.address)
    assert refusal == "its proxy answered 407 Proxy Authentication Required"
    assert await complaint(tunnel.address) == f"cannot connect to its proxy {tunnel.address}"
