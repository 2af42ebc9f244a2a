"""The hook that the runner puts on a trial's PYTHONPATH, in real interpreters. Needs no build of batchfit."""

import http.server
import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import threading

import pytest

HOOK = pathlib.Path(__file__).resolve().parents[2] / "crates/runner/hook"
PROGRAMS = pathlib.Path(__file__).resolve().parent / "programs/hooked"
THREE_STEPS_AT_6 = [(0, 6), (1, 6), (2, 6), (3, 6)]


def python(*arguments, path=(), folder=".", **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [HOOK, *path])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "BATCHFIT_PROGRESS": "progress.jsonl",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        **variables,
    }
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


def lines(file="progress.jsonl"):
    return [json.loads(line) for line in pathlib.Path(file).read_text().splitlines()]


def steps_and_batches(progress):
    return [(line["steps"], line["batch"]) for line in progress]


def write(file, text):
    file = pathlib.Path(file).absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_starting_imports_next_to_nothing_and_prints_nothing():
    program = "import sys; print(*sys.modules)"
    hooked, plain = python("-c", program), python("-c", program, PYTHONPATH="")
    assert set(hooked.stdout.split()) - set(plain.stdout.split()) <= {"sitecustomize", "__future__"}
    assert hooked.stderr == ""


@pytest.mark.parametrize("file", ["own/sitecustomize.py", "own/sitecustomize/__init__.py"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_users_sitecustomize_runs_once_and_is_the_one_imported(tmp_path, file, is_nested):
    write(file, "print('ran'); OWNER = 'user'")
    outer = [shutil.copytree(HOOK, tmp_path / "outer")] if is_nested else []
    program = """
import sitecustomize, sys
print(sitecustomize.OWNER, sum(type(finder).__module__ == "sitecustomize" for finder in sys.meta_path), sys.path[1])
"""
    result = python("-c", program, path=[*outer, tmp_path / "own"])
    assert (result.stdout, result.stderr) == (f"ran\nuser 1 {HOOK}\n", "")


def test_an_error_in_the_users_sitecustomize_reads_as_it_does_without_the_hook(tmp_path):
    write("own/sitecustomize.py", "import not_installed")
    plain = python("-c", "", PYTHONPATH=str(tmp_path / "own"))
    assert "not_installed" in plain.stderr
    assert python("-c", "", path=[tmp_path / "own"]).stderr == plain.stderr


def test_a_library_that_the_hook_does_not_know_still_imports(tmp_path):
    write("own/torch.py", "")
    result = python("-c", "import torch; print(type(torch.__loader__).__name__)", path=[tmp_path / "own"])
    assert (result.stdout, result.stderr) == ("SourceFileLoader\n", "")


def test_torch_is_left_alone_without_a_progress_file(tmp_path):
    write("own/torch.py", "")
    program = "import sys, torch; assert '_batchfit_steps' not in sys.modules"
    python("-c", program, path=[tmp_path / "own"], BATCHFIT_PROGRESS="")


def test_a_lazy_import_in_a_spawned_child_is_watched():
    write(
        "spawns.py",
        """
import importlib.util, multiprocessing, sys

def train():
    spec = importlib.util.find_spec("torch")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    torch = sys.modules["torch"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(torch)
    torch.nn.Linear(4, 4)(torch.zeros(6, 4))

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=train).start()
""",
    )
    python("spawns.py")
    assert lines() == [{"rank": 0, "ranks": 1, "steps": 0, "seconds": None, "batch": 6, "memory": []}]


def test_plain_loops(subtests):
    """One test, so that one import of torch serves every loop even when tests run side by side."""
    python(PROGRAMS / "loops.py")
    logs = sorted(pathlib.Path().glob("*.log"))
    assert logs
    special = {
        "compiled_function": [(0, None), (1, None), (2, None), (3, None)],
        "only_vectors": [(0, None), (1, 6), (2, 6), (3, 6)],
        "parts_called_one_by_one": [(0, None), (1, 6), (2, 6), (3, 6)],
    }
    for log in logs:
        with subtests.test(log.stem):
            assert log.read_text() == ""
            if log.stem != "unwritable":
                assert steps_and_batches(lines(f"{log.stem}.jsonl")) == special.get(log.stem, THREE_STEPS_AT_6)

    seconds = [line["seconds"] for line in lines("loader_workers.jsonl")]
    assert seconds[:2] == [None, None] and min(seconds[2:]) > 0
    last = lines("stand_in_gpus.jsonl")[-1]
    assert (last["rank"], last["ranks"]) == (1, 4)
    assert last["memory"] == [{"pool": "rank 1 cuda:1", "peak_bytes": 550, "capacity_bytes": 1000}]


def test_lightning():
    python(PROGRAMS / "lit.py")
    assert steps_and_batches(lines()) == THREE_STEPS_AT_6


def test_each_rank_of_torchrun_reports():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    python("-m", "torch.distributed.run", *flags, PROGRAMS / "ranks.py", GLOO_SOCKET_IFNAME="lo")
    assert {line["ranks"] for line in lines()} == {2}
    for rank in (0, 1):
        assert steps_and_batches(line for line in lines() if line["rank"] == rank) == THREE_STEPS_AT_6


class Hub(http.server.BaseHTTPRequestHandler):
    """Has one user and one gated repository, and records every request."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        if self.path == "/api/whoami-v2":
            status, headers, body = 200, {}, b'{"name": "me"}'
        elif "/paths-info/" in self.path:
            status, headers, body = 200, {}, b"[]"
        elif self.path.startswith("/org/gated/") and self.headers.get("Authorization") == "Bearer stored":
            status, headers, body = 200, {"ETag": '"1"', "X-Repo-Commit": "a" * 40}, b"weights"
        elif self.path.startswith("/org/gated/"):
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The requests that have arrived, with the environment set as the runner sets it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf/hub"))
        monkeypatch.setenv("HF_TOKEN", "stored")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("BATCHFIT_HID_TOKEN", "1")
        yield server.requests
        server.shutdown()


def writes(requests):
    return [(method, path) for method, path in requests if method not in ("GET", "HEAD") or "write-token" in path]


def test_a_trainer_that_accumulates_and_pushes(hub):
    python(PROGRAMS / "trainer.py")
    assert steps_and_batches(lines()) == THREE_STEPS_AT_6
    assert hub and not writes(hub)


def test_the_mock_hub_sees_a_write_without_the_hook(hub):
    program = """
import contextlib, huggingface_hub
with contextlib.suppress(Exception):
    huggingface_hub.create_repo("me/model", token="explicit")
"""
    python("-c", program, PYTHONPATH="")
    assert writes(hub) == [("POST", "/api/repos/create")]


def test_uploads_seem_to_succeed(hub):
    program = """
from huggingface_hub import HfApi, create_repo, upload_file, upload_folder
assert create_repo("model", token="explicit").repo_id == "me/model"
assert create_repo("org/data", repo_type="dataset").repo_type == "dataset"
commit = upload_file(path_or_fileobj=b"1", path_in_repo="a", repo_id="me/model", token="explicit", create_pr=True)
assert commit.pr_num == 1
assert upload_folder(repo_id="me/model", folder_path=".", run_as_future=True).result().oid
HfApi(token="explicit").delete_file("a", "me/model")
"""
    python("-c", program, BATCHFIT_PROGRESS="")
    assert not writes(hub)


def test_other_writes_fail_before_they_are_sent(hub):
    program = """
import huggingface_hub as hub
for write in (lambda: hub.delete_repo("me/model", token="explicit"), lambda: hub.move_repo("me/a", "me/b")):
    try:
        write()
    except RuntimeError as error:
        print(error)
assert hub.get_paths_info("org/gated", ["a"]) == []
"""
    assert python("-c", program).stdout.count("may not change the Hugging Face hub") == 2
    assert writes(hub) == [("POST", "/api/models/org/gated/paths-info/main")]


@pytest.mark.parametrize(("hid_token", "expected"), [("1", "weights\n"), ("", "gated\n")])
def test_gated_downloads_get_the_token_unless_the_user_hid_it(hub, hid_token, expected):
    program = """
from huggingface_hub import errors, hf_hub_download
try:
    print(open(hf_hub_download("org/gated", "model.bin")).read())
except errors.GatedRepoError:
    print("gated")
"""
    assert python("-c", program, BATCHFIT_HID_TOKEN=hid_token).stdout == expected
