"""What someone who has never seen the calculator does with it."""

import json

import pytest
from support import DROP, command, figures, rows


def drop(calculator, config):
    calculator.page.evaluate(DROP, ["config.json", list(json.dumps(config, indent=2).encode())])
    calculator.page.wait_for_url("**/*config=config.json*")
    calculator.settle()


def seen(page):
    return command(page), figures(page)


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_a_classifier_with_imagenets_labels_survives_a_reload_back_and_its_link(
    calculator, page, batchfit, tmp_path, kind
):
    labels = {str(number): f"label {number}, with the other names that it goes by" for number in range(1000)}
    config = {"model_type": kind.lower(), "architectures": [f"{kind}ForImageClassification"], "id2label": labels}
    config["label2id"] = {label: int(number) for number, label in labels.items()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    # From the first page, none of whose values may be in the way.
    calculator.open()
    drop(calculator, config)
    before, link = seen(page), page.url
    assert calculator.errors() == {}
    assert before[1]["breakdown.weights"][0] == batchfit("--json", *before[0][1:])["breakdown"]["weights"]

    page.reload()
    calculator.settle()
    assert seen(page) == before
    calculator.click("button", "T4")
    page.go_back()
    page.locator("#verdict", has_text="H200").wait_for()
    assert seen(page) == before
    page.goto("about:blank")
    calculator.open(link.removeprefix(calculator.url))
    assert seen(page) == before


def test_a_config_too_large_for_a_link_survives_a_reload(calculator, page):
    calculator.open()
    drop(calculator, {"model_type": "gpt2", "notes": "x" * 70_000})
    before = seen(page)
    page.reload()
    calculator.settle()
    assert seen(page) == before and "too large to be kept in the link" in page.text_content("#config-name")


def test_a_reload_keeps_the_other_tabs_settings(calculator, page):
    calculator.open("?model=gpt2&lora-rank=8&checkpointing")
    training = seen(page)
    calculator.click("tab", "Serving")
    page.reload()
    calculator.settle()
    assert "--lora-rank" not in command(page)
    calculator.click("tab", "Training")
    assert seen(page) == training


def test_a_link_may_use_keywords_and_its_unknown_keys_are_named(calculator, page):
    calculator.open("?model=gpt2&seq_len=256&colour=red")
    assert figures(page)["seq_len"][0] == 256
    assert page.inner_text("#unknown").endswith("left them out: colour.")


def test_full_training_that_cannot_fit_is_offered_lora_first(calculator, page):
    calculator.open("?model=llama-3.1-8b&gpu=4090&seq-len=2048&batch=8")
    page.locator("#changes button").first.click()
    calculator.settle()
    assert page.text_content("#verdict").startswith("Fits on RTX 4090")
    assert {"--lora-rank", "--checkpointing", "--accumulation"} < set(command(page))
    assert figures(page)["batch"][0] * figures(page)["accumulation.steps"][0] == 8
    assert page.locator("#options svg").count() > 0


def test_the_verdict_names_the_precision(calculator, page):
    calculator.open("?params=13B&gpu=a100-40gb&mode=infer")
    assert page.text_content("#verdict") == "Does not fit on A100 40GB, in fp32"
    calculator.click("tab", "Serving")
    assert page.text_content("#verdict") in ("Fits on A100 40GB, in fp16", "Fits on A100 40GB, in bf16")


def test_serving_says_that_gpus_share_a_batch_and_how_many_of_each_card_it_takes(calculator, page, batchfit):
    calculator.open("?model=llama-3.1-70b&gpu=h100&gpus=4&mode=serve")
    assert "shared by 4 GPUs" in page.inner_text("#result")
    needed = {name: gpus for name, _, _, gpus, _ in rows(page, "#cards")}
    assert (needed["H100 80GB"], needed["RTX 4090"], needed["MI300X"]) == ("2", "8", "1")
    fits = [
        batchfit("estimate", "llama-3.1-70b", "--json", "--mode=serve", "--gpu=4090", f"--gpus={n}") for n in (4, 8)
    ]
    assert [estimate["fits"] for estimate in fits] == [False, True]


def test_a_batch_that_caps_the_micro_batch_says_so(calculator, page):
    calculator.open("?model=gpt2&batch=4&effective-batch=32")
    assert "caps the micro-batch" in page.inner_text("[data-field=batch]")
    calculator.fill({"Batch": ""})
    assert "caps" not in page.inner_text("[data-field=batch]") and figures(page)["batch"][0] == 32
    calculator.open("?model=gpt2&seq-len=8&gpu=h100&batch=1,024&effective-batch=2048")
    assert "caps the micro-batch" in page.inner_text("[data-field=batch]")


def test_a_pasted_address_and_a_length_in_k_show_what_they_were_taken_for(calculator, page):
    calculator.open()
    calculator.fill({"Length": "32k"})
    assert "Taken as 32768." in page.inner_text("[data-field=seq-len]") and figures(page)["seq_len"][0] == 32768
    calculator.click("radio", "Hub")
    calculator.fill({"Length": "", "Hub id": "https://huggingface.co/acme/net/blob/main/config.json"})
    assert command(page)[2] == "acme/net" and "Taken as acme/net." in page.inner_text("form")


def test_a_slow_hub_shows_that_it_is_loading_and_messages_speak_of_the_page(calculator, page, let_the_hub_go):
    page.goto(f"{calculator.url}?model=acme/slow")
    page.get_by_text("Loading acme/slow from the hub").wait_for()
    let_the_hub_go()
    calculator.settle()
    assert page.is_hidden("#loading") and "HTTP" not in calculator.errors()["model"]
    calculator.open("?gpu=h1000")
    assert calculator.errors()["gpu"].endswith("give its memory with “Memory”")
