"""The HTML report in a real browser."""

import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page. No page may ask for anything but itself, or raise an error."""
    page, file = browser.new_page(offline=True), tmp_path / "report.html"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def opened(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (set(requests), errors) == ({file.as_uri()}, [])


def names(page):
    return page.locator(".row:visible button").all_inner_texts()


def test_the_filters_combine(visit, sample):
    page = visit(sample.to_html())
    assert names(page) == ["resnet", "bert", "albert", "Einsum"]
    for words, found in {"BERT": ["bert", "albert"], "conv": ["resnet"], "abrt": ["bert"]}.items():
        page.fill("#search", words)
        assert names(page) == found
    page.fill("#search", "")
    page.select_option("#status", label="not ok")
    assert names(page) == ["bert", "albert"]
    page.select_option("#backend", label="ort")
    assert page.locator(".row:visible").inner_text().split() == ["albert", "mismatch"]
    page.select_option("#status", label="unsupported")
    expect(page.locator("#models")).to_contain_text("Nothing matches", use_inner_text=True)


def test_the_keyboard_opens_a_model_and_copies_its_fix(visit, sample):
    page = visit(sample.to_html())
    assert page.get_by_text("NonZero").count() == 0
    page.focus("#backend")
    for key in ("Tab", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".fix button")).to_have_text("Copied")
    operators = page.locator(".panel tbody > tr > th").all_inner_texts()
    assert [title.split()[0] for title in operators] == ["OneHot", "NonZero", "Add"]
    page.get_by_role("button", name="bert", expanded=True).click()
    assert page.locator(".panel").count() == 0
    page.press("#search", "ControlOrMeta+v")
    expect(page.locator("#search")).to_have_value(sample.models[1].results["tract"].fix)


def test_an_open_model_shows_every_backend_without_scrolling(visit, make):
    results = dict.fromkeys(["onnxruntime", "reference", "openvino", "tract"], "unsupported")
    model = make.model("bert", results, make.operator("SkipLayerNormalization", results))
    page = visit(make.report(dict.fromkeys(results, "1"), model).to_html())
    page.set_viewport_size({"width": 960, "height": 900})
    page.get_by_role("button", name="bert").click()
    expect(page.locator(".panel td td").last).to_be_in_viewport(ratio=0.99)


def test_the_theme_follows_the_system_until_it_is_chosen(visit, sample):
    page = visit(sample.to_html())

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light theme").click()
    assert not is_dark()
    page.emulate_media(color_scheme="light")
    page.get_by_role("button", name="Dark theme").click()
    assert is_dark()


def test_names_stay_text(visit, hostile):
    text, report = hostile
    page = visit(report.to_html())
    for button in page.locator(".row button").all():
        button.click()
    assert names(page) == [text + r"\x1b[2J\u202e\n# x"] * 2
    assert page.locator(".fix code").inner_text().startswith(text)
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)
    assert "\u202e" not in page.content()


def test_node_tests_open_on_the_failures(visit, node_tests):
    page = visit(node_tests.to_html())
    assert names(page) == ["Op7"]
    page.get_by_role("button", name="Op7").click()
    expect(page.locator(".panel")).to_contain_text("test_a, test_b")
    page.select_option("#status", label="any")
    assert len(names(page)) == 200


def test_a_notebook_shows_the_page_apart_from_its_own_styles(visit, sample):
    page = visit(f"<meta charset=utf-8><style>tr {{display: none}}</style>{sample._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="bert", exact=True).click()
    expect(frame.get_by_text("SIGABRT")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "none"


def test_a_long_matrix_keeps_its_headings_and_every_backend_in_sight(visit, make):
    ids = [f"a-backend-{number}" for number in range(9)]
    results = {id: {"status": "unsupported", "fix": "zoo export"} for id in ids}
    models = [make.model(f"m{n}", results, make.operator(f"Op{n}", results)) for n in range(100)]
    page = visit(make.report(dict.fromkeys(ids, "1"), *models).to_html())
    page.set_viewport_size({"width": 1440, "height": 900})
    page.get_by_role("button", name="m90", exact=True).click()
    expect(page.locator(".panel tbody > tr > th")).to_contain_text("Op90")
    page.locator("#models .card").first.scroll_into_view_if_needed()
    expect(page.locator(".matrix > thead th").last).to_be_in_viewport(ratio=0.9)
