"""Keeps a trial from changing anything on the Hugging Face hub, and leaves downloads alone.

The writes that training scripts make seem to succeed. Any other write raises before it is sent.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

COMMITS = ("create_commit", "upload_file", "upload_folder")
# These return nothing. Those that send files must be listed: hf_xet sends them itself, past the guarded session.
OTHER_WRITES = (
    "batch_bucket_files",
    "create_branch",
    "create_tag",
    "preupload_lfs_files",
    "super_squash_history",
    "update_repo_settings",
    "upload_large_folder",
)
# Requests that change nothing although they are POSTs: file listings, checks of a card, logging in, and inference.
READING_POSTS = re.compile(
    r"/api/\w+/[^/]+(/[^/]+)?/paths-info(/|$)|/api/validate-yaml$|/oauth/token$"
    r"|/v1/(chat/completions|completions|embeddings)$|^router\.huggingface\.co/"
)

# The ids of the repositories that the script believes it has created.
CREATED: set[str] = set()


def stub_writes(hf_api: Any) -> None:
    answers = {
        "create_repo": created_repo,
        **dict.fromkeys(COMMITS, made_commit),
        **dict.fromkeys(OTHER_WRITES, lambda *_: None),
    }
    for name, answer in answers.items():
        if hasattr(hf_api.HfApi, name):
            setattr(hf_api.HfApi, name, stub(getattr(hf_api.HfApi, name), functools.partial(answer, hf_api)))
            # The functions of the same names are methods that were bound as the module ran.
            if hasattr(hf_api, name):
                setattr(hf_api, name, getattr(hf_api.api, name))


def stub(method: Any, answer: Any) -> Any:
    @functools.wraps(method)
    def stubbed(api: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The real method is lenient about deprecated keywords, so only the positional arguments are checked.
        arguments = {**inspect.signature(method).bind_partial(api, *args).arguments, **kwargs}
        result = answer(api, arguments)
        if not arguments.get("run_as_future"):
            return result
        future: Future[Any] = Future()
        future.set_result(result)
        return future

    return stubbed


def created_repo(hf_api: Any, api: Any, arguments: dict[str, Any]) -> Any:
    repo_id = full_id(api, arguments)
    CREATED.add(repo_id)
    return hf_api.RepoUrl(repo_url(api, repo_id, arguments), endpoint=api.endpoint)


def made_commit(hf_api: Any, api: Any, arguments: dict[str, Any]) -> Any:
    url = repo_url(api, full_id(api, arguments), arguments)
    oid = "0" * 40
    fields = {
        "commit_url": f"{url}/commit/{oid}",
        "commit_message": arguments.get("commit_message") or "",
        "commit_description": arguments.get("commit_description") or "",
        "oid": oid,
        "pr_url": f"{url}/discussions/1" if arguments.get("create_pr") else None,
    }
    if "_endpoint" in hf_api.CommitInfo.__dataclass_fields__:
        fields["_endpoint"] = api.endpoint
    return hf_api.CommitInfo(**fields)


def full_id(api: Any, arguments: dict[str, Any]) -> str:
    repo_id: str = arguments["repo_id"]
    if "/" in repo_id:
        return repo_id
    try:
        return f"{api.whoami(token=arguments.get('token'))['name']}/{repo_id}"
    except Exception:
        # Offline, or not logged in.
        return f"batchfit-trial/{repo_id}"


def repo_url(api: Any, repo_id: str, arguments: dict[str, Any]) -> str:
    kind = arguments.get("repo_type") or "model"
    return f"{api.endpoint}/{repo_id}" if kind == "model" else f"{api.endpoint}/{kind}s/{repo_id}"


def guard_sessions(http: Any) -> None:
    """Guards whatever `get_session` returns: a requests session, an httpx client, or the script's own."""
    get_session = http.get_session

    @functools.wraps(get_session)
    def get_guarded_session() -> Any:
        session = get_session()
        if getattr(session.send, "func", None) is not send_unless_write:
            session.send = functools.partial(send_unless_write, session.send)
        return session

    http.get_session = get_guarded_session
    if os.environ.get("BATCHFIT_HID_TOKEN") == "1":
        # The variable stays set, for any child that the hook does not reach.
        constants: Any = sys.modules["huggingface_hub.constants"]
        constants.HF_HUB_DISABLE_IMPLICIT_TOKEN = False


def send_unless_write(send: Any, request: Any, **options: Any) -> Any:
    url = urlsplit(str(request.url))
    if is_write(request.method, f"{url.hostname}{url.path}"):
        raise RuntimeError(
            f"a batchfit trial may not change the Hugging Face hub, so {request.method} {url.path} was not sent: "
            "skip this call while batchfit searches"
        )
    response = send(request, **options)
    # push_to_hub asks the repository that it has just created for its card, and is ready only for a missing file.
    is_missing = response.headers.get("X-Error-Code") == "RepoNotFound" or response.status_code == 401
    if is_missing and any(f"/{repo_id}/resolve/" in url.path for repo_id in tuple(CREATED)):
        response.status_code = 404
        response.headers["X-Error-Code"] = "EntryNotFound"
    return response


def is_write(method: str, address: str) -> bool:
    if method in ("GET", "HEAD", "OPTIONS"):
        return "/xet-write-token" in address
    return method != "POST" or READING_POSTS.search(address) is None
