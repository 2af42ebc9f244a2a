"""The page of `batchfit serve`, against the command line."""

import re

import pytest
from support import CONFIG, DROP, MARKUP, assert_legible, assert_shows_estimate, command, figures


@pytest.fixture
def assert_matches(page, batchfit):
    """The page shows this command line, and its figures."""

    def check(words):
        words = words.split() if isinstance(words, str) else words
        assert command(page) == ["batchfit", "estimate", *words]
        return assert_shows_estimate(page, batchfit, words)

    return check


def test_training(calculator, page, assert_matches):
    calculator.open()
    calculator.fill(
        {"Preset": "qwen3-8b", "Card": "L40S", "Length": "1024", "LoRA rank": "16", "Effective batch": "96"}
    )
    flags = "--seq-len 1024 --lora-rank 16 --effective-batch 96 --gpu l40s"
    estimate = assert_matches(f"qwen3-8b --mode train {flags}")
    assert figures(page)["accumulation.steps"][0] == estimate["accumulation"]["steps"] > 1
    assert_legible(page)


def test_inference(calculator, page, assert_matches):
    calculator.open()
    calculator.click("tab", "Inference")
    assert_matches("llama-3.1-8b --mode infer --gpu h200")
    calculator.click("radio", "Generation")
    calculator.click("radio", "Memory size")
    calculator.fill({"Memory": "12GiB", "Precision": "int4", "New tokens": "256"})
    flags = "--precision int4 --new-tokens 256 --memory 12GiB"
    assert_matches(f"llama-3.1-8b --mode generate {flags}")


def test_serving_with_chunked_prefill(calculator, page, assert_matches):
    calculator.open("?gpu=h100")
    calculator.click("tab", "Serving")
    whole = figures(page)["kv_tokens"]
    calculator.fill({"Prefill chunk": "512"})
    assert_matches("llama-3.1-8b --mode serve --prefill-chunk 512 --gpu h100")
    assert figures(page)["kv_tokens"] > whole


def test_a_hub_id_and_a_parameter_count(calculator, assert_matches):
    calculator.open("?gpu=t4")
    calculator.click("radio", "Hub")
    calculator.fill({"Hub id": "acme/other"})
    assert "has no such model" in calculator.errors()["model"]
    calculator.fill({"Hub id": "acme/net"})
    assert_matches("acme/net --mode train --gpu t4")
    calculator.click("radio", "Count")
    calculator.fill({"Parameter count": "350M", "Layers": "24"})
    assert_matches("--params 350M --layers 24 --mode train --gpu t4")


def test_the_key_unlocks_a_private_model_and_survives_a_reload_outside_the_address(calculator, page, link, url):
    calculator.open("?model=acme/private&gpu=t4")
    assert "open the link" in calculator.errors()["model"]
    with page.expect_request("**/calculator.js") as script:
        page.goto(f"{link}?model=acme/private&gpu=t4")
    assert script.value.all_headers()["referer"] == url
    calculator.settle()
    assert calculator.errors() == {}
    page.reload()
    calculator.settle()
    assert calculator.errors() == {} and "acme/private" in command(page)
    assert page.url.startswith(f"{url}?") and link.split("/")[-2] not in page.url + page.content()
    page.evaluate("sessionStorage.clear()")


def test_a_dropped_config_is_kept_in_the_address_and_its_name_stays_text(calculator, page, assert_matches, tmp_path):
    name, saved_on_windows = f"{MARKUP}.json", CONFIG.replace(",", ",\r\n").encode("utf-16")
    (tmp_path / name).write_bytes(saved_on_windows)
    calculator.open("?gpu=t4")
    page.evaluate(DROP, [name, list(saved_on_windows)])
    page.wait_for_url("**/*#config=*")
    page.reload()
    calculator.settle()
    assert_matches([name, "--mode", "train", "--gpu", "t4"])
    assert name in page.text_content(".facts") and page.locator("img").count() == 0


@pytest.mark.parametrize(("size", "cause"), [(20, "config"), (5 << 20, "4 MiB")])
def test_a_file_that_is_no_config_is_refused_beside_its_field(calculator, page, tmp_path, size, cause):
    (tmp_path / "model.bin").write_bytes(b"x" * size)
    calculator.open()
    page.set_input_files("#config", tmp_path / "model.bin")
    page.wait_for_selector("#config[aria-invalid]")
    assert cause in calculator.errors()["config"]


@pytest.mark.parametrize(
    "query",
    [
        "?model=gpt2&batch=16&gpu=t4&attention=eager",
        "?model=gpt2&batch=512&gpu=t4&mode=infer",
        "?model=mistral-7b&gpu=t4&mode=serve",
        "?model=smollm2-135m&memory=2GiB&effective-batch=6&seq-len=4096",
    ],
)
def test_each_suggestion_gives_what_it_promises_and_back_undoes_it(calculator, page, query):
    calculator.open(query)
    before, items = command(page), page.locator(".changes li")
    assert not page.text_content("#verdict").startswith("Fits") and items.count() > 1
    for place in range(min(items.count(), 3)):
        promise = items.nth(place).inner_text()
        items.nth(place).get_by_role("button").click()
        calculator.settle()
        shown = figures(page)
        assert page.text_content("#verdict").startswith("Fits") and "--" not in promise
        if "serve" in query:
            assert f"largest batch {shown['max_batch'][0]}\n" in promise
        else:
            assert re.search(f"Batch {shown['batch'][0]}[,:].* {shown['total_bytes'][1]}", promise)
        page.go_back()
        page.locator("#verdict", has_not_text="Fits on").filter(has_not_text="Fits in").wait_for()
        assert command(page) == before


def test_a_card_is_chosen_from_the_table_and_the_command_is_copied(calculator, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    calculator.open("?model=gpt2&memory=8GiB")
    calculator.click("button", "MI250X (one die)")
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "batchfit estimate gpt2 --mode train --gpu mi250x"


def test_the_address_restores_every_field(calculator, page):
    calculator.open("?model=t5-small&memory=8GiB&gpus=2&sharding=zero2&target-len=64&keep-outputs")
    calculator.fill({"Batch": "3", "Optimizer": "sgd", "Headroom": "5%"})
    before = command(page), figures(page)
    assert {"--keep-outputs", "zero2", "sgd", "5%"} < set(before[0])
    calculator.open(page.url.removeprefix(calculator.url))
    assert (command(page), figures(page)) == before


def test_bad_fields_get_their_messages_beside_them_until_they_are_mended(calculator, page):
    calculator.open("?model=gpt2")
    calculator.fill({"Batch": "many", "GPUs": "1.5"})
    assert calculator.errors().keys() == {"batch", "gpus"}
    assert page.get_attribute("#result", "inert") is not None
    calculator.fill({"Batch": "2", "GPUs": "", "Length": "5000"})
    assert calculator.errors() == {"seq-len": "gpt2 has positions for 1024 tokens, not 5000; use a shorter length"}
    calculator.fill({"Length": "50"})
    assert calculator.errors() == {} and figures(page)["seq_len"][0] == 50

    calculator.open(f"?model={MARKUP.replace('&', '%26')}")
    assert MARKUP in calculator.errors()["model"] and page.locator("img").count() == 0


def test_the_keyboard_alone_changes_the_tab_and_the_batch_and_applies_a_change(calculator, page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    calculator.open()
    tab_to("[role=tab]")
    page.keyboard.press("ArrowLeft")
    assert page.get_by_role("tab", selected=True).text_content() == "Serving"
    tab_to("#batch")
    page.keyboard.type("999")
    calculator.settle()
    assert page.get_by_role("status").last.text_content().startswith("Does not fit")
    tab_to(".changes button")
    page.keyboard.press("Enter")
    calculator.settle()
    assert page.text_content("#verdict").startswith("Fits")
    assert page.evaluate("document.activeElement.id") == "result"
