"""Who gets the page and its sockets, asked over real connections."""

import http.client
import re
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner
from websockets.exceptions import InvalidStatus

from rollwright.cli import app
from rollwright.robot.operator.web.guard import Guard, own_names
from rollwright.robot.operator.web.server import MAX_PAGES
from tests.robot.operator.web.served import Tab, open_socket, serve_console
from tests.robot.rig import TOKEN

SECRET = "a-secret-for-the-tests"


def get(url, path=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path if path is None else path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.headers, response.read().decode()


def socket_status(url, name, **options):
    try:
        with open_socket(url, name, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_nothing_is_served_without_the_secret_and_the_clients_token_is_none(rig):
    rig.variables["ROLLWRIGHT_TOKEN"] = token = TOKEN.replace(" ", "-")
    url = serve_console(rig)
    root, secret = url.rsplit("/", 2)[:2]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", root) and get(url)[0] == 200
    for wrong in ("", "/", f"{token}/", f"{secret[:-1]}/", f"{secret}x/", "%C3%A9/"):
        for name in ("", "console.js"):
            assert get(url, f"/{wrong}{name}", Authorization=f"Bearer {token}")[0] == 403
        assert {socket_status(f"{root}/{wrong}", name) for name in ("state", "cameras")} == {403}
    assert get(url, f"/{secret}")[1]["Location"] == f"/{secret}/"
    assert {get(url, f"/{secret}/{name}")[0] for name in ("../guard.py", "guard.py", "x/console.js")} == {404}
    Tab(url).close()
    assert not any(secret in file.read_text() for file in rig.folder.glob("state/**/*") if file.is_file())
    assert "Traceback" not in rig.server.output()


def test_another_host_name_or_origin_is_refused_even_with_the_secret(rig):
    url = serve_console(rig, "--web-name", "Lab.example")
    assert url.startswith("http://lab.example:")
    url, port = url.replace("lab.example", "127.0.0.1"), urlsplit(url).port
    for host in (f"lab.example:{port}", f"localhost:{port}", "localhost:9000", "[::1]:9000"):
        assert get(url, Host=host)[0] == 200
    for host in ("other.example", f"127.0.0.1.other.example:{port}", "lab.example@other.example", ""):
        assert get(url, Host=host)[0] == 403
    for origin in (
        "http://other.example",
        f"http://127.0.0.1:{port + 1}",
        f"https://127.0.0.1:{port}",
        "null",
    ):
        assert get(url, Origin=origin)[0] == 403
        assert {socket_status(url, name, origin=origin) for name in ("state", "cameras")} == {403}
    assert socket_status(url, "state", origin=None) == 403
    assert socket_status(url, "state") == 101


def test_a_server_on_every_address_goes_by_the_machines_name_and_by_the_address_that_was_reached():
    guard = Guard(SECRET, own_names("0.0.0.0", None), "http")
    assert guard.url(80) == f"http://{socket.gethostname().lower()}:80/{SECRET}/"
    for host, admitted in {socket.gethostname(): True, "192.0.2.7": True, "192.0.2.8": False}.items():
        assert (guard.refusal(f"/{SECRET}/", [f"{host}:80"], [], "192.0.2.7", False) is None) == admitted


def test_the_page_cannot_be_framed_or_cached_and_may_load_only_its_own_parts(rig):
    url = serve_console(rig)
    for _, headers, _ in (get(url), get(url + "console.js"), get(url, "/")):
        policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
        assert policy["frame-ancestors"] == policy["default-src"] == "'none'"
        assert set(policy.values()) <= {"'none'", "'self'", "'script'"}
        assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")
        assert headers["Referrer-Policy"] == "no-referrer"


def test_the_page_uses_the_robot_files_tls(rig):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=robot"
    names = "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    subprocess.run(f"openssl {request} {names}".split(), cwd=rig.folder, check=True, capture_output=True)
    url = serve_console(rig, tls={"cert": "cert.pem", "key": "key.pem"})
    assert url.startswith("https://")
    tab = Tab(url, ssl=ssl.create_default_context(cafile=rig.folder / "cert.pem"))
    assert tab.state["title"] == "Idle"
    tab.close()
    with pytest.raises(ConnectionError):
        get(url)


def test_a_given_secret_is_used_and_only_so_many_pages_may_open(rig):
    rig.variables["ROLLWRIGHT_CONSOLE_SECRET"] = SECRET
    url = serve_console(rig)
    assert url.endswith(f"/{SECRET}/")
    tabs = [Tab(url) for _ in range(MAX_PAGES)]
    assert socket_status(url, "state") == 503
    for tab in tabs:
        tab.close()


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"ROLLWRIGHT_CONSOLE_SECRET": "short"}, "16 to 128"),
        ({"ROLLWRIGHT_CONSOLE_SECRET": SECRET, "ROLLWRIGHT_TOKEN": SECRET}, "must differ from the clients'"),
    ],
)
def test_a_weak_secret_is_refused_before_the_device_is_opened(rig, variables, complaint):
    rig.variables |= variables
    code, output = rig.run("serve", rig.write(), "--port", 0, "--web", 0)
    assert code == 2 and complaint in output and rig.arm.events() == []


def test_a_busy_port_and_a_jog_without_a_page_are_refused_before_the_device_is_opened(rig):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        code, output = rig.run("serve", rig.write(), "--port", 0, "--web", busy.getsockname()[1])
    assert code == 2 and "give --web another port" in output
    code, output = rig.run("serve", rig.write(teleop={"type": "gamepad"}), "--port", 0, "--approve", "never")
    assert code == 2 and "add --web" in output and rig.arm.events() == []


@pytest.mark.parametrize(
    ("words", "port"),
    [("a.yaml", None), ("a.yaml --web", 8051), ("--web a.yaml", 8051), ("a.yaml --web --port 0", 8051),
     ("a.yaml --web 0", 0), ("a.yaml --web=9000", 9000)],
)  # fmt: skip
def test_the_web_flag_may_stand_without_its_port(monkeypatch, words, port):
    calls = []
    monkeypatch.setattr("rollwright.robot.server.serve.serve", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr("os._exit", lambda code: None)
    CliRunner().invoke(app, ["serve", *words.split()])
    assert [(str(call[0]), call[4]) for call in calls] == [("a.yaml", port)]
