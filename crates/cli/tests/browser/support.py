"""Reads pages as their users do."""

import functools
import os
import shlex

BINARY = os.environ["BATCHFIT_BINARY"]
CONFIG = '{"model_type": "gpt2", "n_layer": 3, "n_embd": 256, "n_head": 4}'
MARKUP = "<img src=x onerror=alert(1)>'\"&amp;"

DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""

# The lowest contrast between any text and what lies behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour.startsWith("rgba") ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return Math.min(...[...document.body.querySelectorAll(":not(title)")].filter(hasText).map((element) => {
    const style = getComputedStyle(element);
    const ratio = luminance(element instanceof SVGElement ? style.fill : style.color) / luminance(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""
REPEATED_IDS = "[...document.querySelectorAll('[id]')].map((e) => e.id).filter((id, at, all) => all.indexOf(id) < at)"


def figures(page):
    """The exact value and the text of each figure, by its key in the JSON."""
    found = page.locator("data").evaluate_all("all => all.map((e) => [e.dataset.key, e.value, e.textContent])")
    return {key: (int(value), text) for key, value, text in found}


def rows(page, selector):
    cells = "all => all.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.locator(f"{selector} tbody tr").evaluate_all(cells)


def command(page):
    return shlex.split(page.text_content("#command"))


def assert_shows_estimate(page, batchfit, words):
    """Compares the page with the JSON and the text of `batchfit estimate WORDS`, and returns the JSON."""
    estimate, printed = batchfit("estimate", "--json", *words), batchfit("estimate", *words)
    estimate["total_bytes"] = estimate["peak_bytes"] + estimate["overhead_bytes"]
    shown = figures(page)
    assert {"total_bytes", "max_batch", "breakdown.weights"} <= shown.keys()
    for key, (value, text) in shown.items():
        assert value == functools.reduce(dict.get, key.split("."), estimate), key
        assert text in printed or value == 0, key
    assert page.text_content("#verdict").startswith("Fits" if estimate["fits"] else "Does not fit")
    powers = ", ".join(map(str, estimate["powers_of_two"][::-1][:4]))
    assert "".join(page.locator("#powers").all_text_contents()) == powers
    if estimate["max_batch"]:
        curve = rows(page, "#curve")
        assert all([str(point["seq_len"]), str(point["max_batch"])] in curve for point in estimate["curve"])
    cards = batchfit("estimate", "--json", "--list-gpus", *words)["cards"]
    listed = {name: (int(most), fits.endswith("yes")) for name, _, most, *_, fits in rows(page, "#cards")}
    assert listed == {card["name"]: (card["max_batch"], card["fits"]) for card in cards}
    return estimate


def assert_legible(page):
    """In light and dark, and at the width of a small phone."""
    assert page.evaluate(REPEATED_IDS) == []
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, scheme
    assert len(backgrounds) == 2


class Calculator:
    """Each action returns once the page has its answer."""

    def __init__(self, page, url):
        self.page, self.url = page, url

    def settle(self):
        self.page.wait_for_selector("#result[aria-busy=false]", state="attached")

    def open(self, query=""):
        self.page.goto(self.url + query)
        self.settle()

    def click(self, role, name):
        self.page.get_by_role(role, name=name, exact=True).click()
        self.settle()

    def field(self, label):
        return self.page.get_by_label(label, exact=True).locator("visible=true").and_(self.page.locator(".field *"))

    def fill(self, values):
        for label, value in values.items():
            field = self.field(label)
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)
        self.settle()

    def errors(self):
        """Each message, by the id of the field that is marked as invalid and described by it."""
        message = "(field) => [field.id, document.getElementById(field.getAttribute('aria-describedby')).innerText]"
        return dict(self.page.locator("[aria-invalid=true]").evaluate_all(f"all => all.map({message})"))
