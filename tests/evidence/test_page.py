import dataclasses
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from ratchet_trt import ReportWarning
from ratchet_trt.convert.findings import Finding
from ratchet_trt.report import DRAFT_NOTICE
from support.images import no_chest, phantom
from support.markers import BRIGHT, DARK, centre, marked, peak, pointing, warmth
from support.models import scripted

NARROW = {"width": 360, "height": 640}


@pytest.fixture
def report(load_checkpoint):
    return load_checkpoint(pointing()).generate(marked(), strict=False)


def film(page, view=0):
    return Image.open(io.BytesIO(page.locator(".film").nth(view).screenshot()))


def assert_lit(page, box, size=(700, 700), view=0):
    """Goes by the pixels on the screen, where the radiograph is centred in its frame."""
    shot = film(page, view)
    scale = min(np.divide(shot.size, size))
    offset = (shot.size - scale * np.array(size)) / 2
    glow = warmth(shot)
    ys, xs = np.nonzero(glow > 200)
    outline = np.array([(xs.min(), ys.min()), (xs.max() + 1, ys.max() + 1)])
    assert ((outline - offset) / scale).ravel() == pytest.approx(box, abs=3 / scale)
    highest = np.array(peak(np.where(glow > 150, 0, glow)))
    assert (highest - offset) / scale == pytest.approx(centre(box), abs=15)


def word(page, text):
    return page.locator(".word").get_by_text(text, exact=True)


def test_the_page_shows_the_report(visit, report):
    page = visit(report.to_html("Bed 4"))
    assert page.locator("h1, h2, .sentence p").all_text_contents() == [
        "Bed 4",
        "Findings",
        "Bright spot.",
        "Impression",
        "Dark patch or light.",
    ]
    expect(page.get_by_text(DRAFT_NOTICE, exact=True)).to_be_visible()
    # A wording's confidence would pass for a finding's probability.
    assert "%" not in page.inner_text("article")
    assert warmth(film(page)).max() > 50
    page.get_by_label("Overlay").uncheck()
    assert warmth(film(page)).max() < 5


def test_pointing_lights_a_word_or_a_sentence(visit, report):
    page = visit(report.to_html())
    for target, text, box in [
        (word(page, "Bright"), "Bright", BRIGHT),
        (word(page, "patch"), "patch", DARK),
        (word(page, "light"), "light", BRIGHT),
        (page.locator(".sentence").first, "Bright spot.", BRIGHT),
    ]:
        target.hover()
        expect(page.locator("output")).to_have_text(text)
        assert_lit(page, box)
    page.locator("h1").hover()
    expect(page.locator("output")).to_have_text("Whole report")


def test_findings_come_first_with_their_regions(visit, load_checkpoint):
    findings = (
        Finding("edema", shift=-30, absent=0.1),
        Finding("effusion", present=1),
        Finding("mass"),
    )
    checkpoint = scripted(["Clear", " heart", ".", " No", " mass", "!"], observations=findings)
    checkpoint.weights["head.evidence.weight"][2, 0] = 20
    page = visit(load_checkpoint(checkpoint).generate(phantom()).to_html())
    assert page.locator("h2").all_text_contents() == ["Observations", "Report"]
    rows = [row.split() for row in page.locator(".observation").all_inner_texts()]
    assert rows == [["Mass", "present", "over", "99%"], ["Effusion", "uncertain", "50%"]]
    expect(page.locator(".ruled-out")).to_have_text("Ruled out: edema (under 1%).")
    expect(page.locator(".marks text")).to_have_text(["Mass"])
    expect(page.locator(".doubted + .warning").last).to_contain_text('Do not rely on "No mass!"')

    page = visit(load_checkpoint(checkpoint).generate(marked(), strict=False).to_html())
    page.locator(".observation").first.hover()
    expect(page.locator("output")).to_have_text("Mass")
    assert_lit(page, BRIGHT)


def test_the_keyboard(visit, report):
    page = visit(report.to_html())
    page.get_by_label("Overlay").focus()
    for key, text in [
        ("Tab", "Bright spot."),
        ("ArrowRight", "Bright"),
        ("ArrowDown", "Dark patch or light."),
        ("ArrowRight", "Dark"),
    ]:
        page.keyboard.press(key)
        expect(page.locator("output")).to_have_text(text)
    assert_lit(page, DARK)
    page.keyboard.press("Escape")
    expect(page.locator("output")).to_have_text("Whole report")


def test_tapping_on_a_phone(visit, report):
    warnings = [ReportWarning("cut_off", "A long message. " * 60)]
    html = dataclasses.replace(report, warnings=warnings).to_html("1.2.840." * 20)
    page = visit(html, NARROW, has_touch=True, is_mobile=True)
    word(page, "patch").tap()
    expect(page.locator(".film")).to_be_in_viewport(ratio=0.99)
    assert_lit(page, DARK)
    assert page.locator("html").evaluate("page => page.scrollWidth") == NARROW["width"]


def test_several_views(visit, load_checkpoint):
    frontal = np.zeros((700, 500), np.uint8)
    frontal[105:195, 205:295] = 255
    report = load_checkpoint(scripted(["Here"])).generate([no_chest() // 16, frontal], strict=False)
    page = visit(report.to_html())
    word(page, "Here").hover()
    assert_lit(page, (200, 100, 300, 200), size=(500, 700), view=1)
    assert warmth(film(page, 0))[5:-5, 5:-5].max() < 5
    assert page.locator("figcaption").all_text_contents() == ["View 1, not read", "View 2"]
    expect(page.get_by_text(report.warnings[0].message).first).to_be_visible()


def test_words_and_names_stay_text(visit, load_checkpoint):
    markup = """</title></script><b id="bold">&amp; "{{ 1 }}" 'x'</b>"""
    report = load_checkpoint(scripted([markup, " 37", "Â", "°"])).generate(phantom())
    report = dataclasses.replace(report, warnings=[ReportWarning("cut_off", markup)])
    page = visit(report.to_html(f"{markup} é\udce9.dcm"))
    assert page.locator("#bold").count() == 0
    assert page.locator("h1").text_content() == f"{markup} é\ufffd.dcm"
    assert page.locator(".warning").text_content().endswith(markup)
    page.locator(".sentence").focus()
    assert page.locator("output").text_content() == report.text == f"{markup} 37°"


def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, report):
    page = browser.new_page()
    page.set_content(report.to_html("Kept") + "<script>document.title = 'Changed'</script>")
    assert page.title() == "Kept (draft)"
    page.close()


def test_two_reports_in_a_notebook(visit, report):
    page = visit(f"<h1>Notes</h1>{report._repr_html_() * 2}", {"width": 1000, "height": 1500})
    first, second = (page.frame_locator("iframe").nth(index) for index in (0, 1))
    word(second, "patch").hover()
    assert_lit(second, DARK)
    expect(first.locator("output")).to_have_text("Whole report")
    expect(page.locator("h1")).to_have_css("color", "rgb(0, 0, 0)")
