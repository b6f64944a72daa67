"""An index that refuses, fails or has yanked a release is not taken to lack it."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import command
from tests.support import packages as p
from tests.support.command import assert_one_line_error
from tests.support.fakes import caller, release_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def indexes(tmp_path):
    """Gives the variables that show pip some indexes, each named for how it answers."""
    wheel = release_wheel(tmp_path, "2.18.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            kind, body = self.path.split("/")[1], b""
            if self.path.endswith(".whl"):
                body = wheel.read_bytes()
            elif self.path.endswith("/tensorflow-cpu/"):
                yanked = 'data-yanked="see: the notes"' * (kind == "yanked")
                body = f'<!DOCTYPE html><a href="/files/{wheel.name}" {yanked}>a</a>'.encode()
            self.send_response(int(kind) if kind.isdigit() else 200 if body else 404)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def settings(*kinds, login=""):
        urls = [f"http://{login}127.0.0.1:{server.server_port}/{kind}/simple" for kind in kinds]
        return {
            **{name: "" for name in os.environ if name.startswith("PIP_")},
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": urls[0],
            "PIP_EXTRA_INDEX_URL": " ".join(urls[1:]),
            "PIP_RETRIES": "0",
            "PIP_NO_CACHE_DIR": "1",
            "no_proxy": "127.0.0.1",
            "TFREPAIR_CACHE_DIR": str(tmp_path / "cache"),
        }

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield settings
        server.shutdown()


def check(tmp_path, wanted, env, *words):
    wheel = caller(tmp_path, "Always")
    return command.tfrepair("check", wheel, "--tensorflow", wanted, *words, env=env)


@pytest.mark.parametrize("status", [401, 403, 429, 500, 502, 503])
def test_the_status_is_named(status, indexes, tmp_path):
    done = check(tmp_path, "tensorflow-cpu==2.18.1", indexes(status))
    assert_one_line_error(done, "pip cannot list", "127.0.0.1", f"answered HTTP {status}")


def test_though_another_index_lacks_the_project(indexes, tmp_path):
    done = check(tmp_path, "tensorflow-cpu==2.18.1", indexes(404, 503))
    assert_one_line_error(done, "pip cannot list", "answered HTTP 503")


def test_a_password_is_not(indexes, tmp_path):
    done = check(tmp_path, "tensorflow-cpu==2.18.1", indexes(403, login="me:hunter2@"))
    assert "HTTP 403" in done.stderr and "hunter2" not in done.stderr


def test_another_index_may_have_it(indexes, tmp_path):
    assert check(tmp_path, "tensorflow-cpu==2.18.1", indexes(403, "good")).returncode == 0


def test_only_an_exact_pin_takes_a_yanked_release(indexes, tmp_path):
    done = check(tmp_path, "tensorflow-cpu>=2.18", indexes(403, "yanked"))
    assert_one_line_error(done, "pip finds no", "tensorflow-cpu 2.18.1 is yanked", "HTTP 403")
    assert check(tmp_path, "tensorflow-cpu==2.18.1", indexes("yanked")).returncode == 0


def test_a_neighbour_that_cannot_be_fetched(indexes, tmp_path):
    target = release_wheel(tmp_path, "2.18.1")
    done = check(tmp_path, target, indexes(429), "--beside", "other")
    assert done.returncode == 2 and "answered HTTP 429" in done.stderr


@pytest.mark.parametrize("status", [403, 404])
def test_a_search_for_a_newer_release(status, indexes, tmp_path):
    env = p.Env.of(tmp_path / "env", *p.soname(tmp_path))
    words = ("doctor", "--python", env.folder, "--search")
    advice = p.advice(command.report(*words, code=1, env=indexes(status)), "upgrade")
    assert {"answered HTTP 403" in text for text in advice} == ({True} if status == 403 else set())
