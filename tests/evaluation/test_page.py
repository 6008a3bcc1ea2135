from dataclasses import replace

from playwright.sync_api import expect

from parfocal.access.keys import create_key
from tests.support.archives import run_jobs
from tests.support.browser import browser_page, serving
from tests.support.cohorts import best_seen_at, store


def test_an_admin_evaluates_from_the_page_and_opens_the_report(open_archive):
    archive = open_archive()
    slides = best_seen_at({"Kidney": 5, "Lung": 20})
    store(archive, [(replace(each, diagnosis=f"<i>{each.diagnosis}"), bags) for each, bags in slides])
    run_jobs(archive)
    with archive.write() as session:
        key = create_key(session, "an admin", "admin")

    with serving(archive) as url, browser_page(url, key) as page:
        page.goto("/evaluation")
        expect(page.get_by_text("No evaluation yet")).to_be_visible()
        expect(page.get_by_role("row", name="Kidney Single 5\N{MULTIPLICATION SIGN} 60")).to_be_visible()

        page.get_by_label("Leave out").select_option("institution")
        page.get_by_role("button", name="Evaluate").click()
        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        run_jobs(archive)
        expect(page.get_by_text("needs slides from two or more")).to_be_visible()

        page.get_by_label("Leave out").select_option("patient")
        page.get_by_label("Method").select_option("single")
        page.get_by_role("button", name="Evaluate").click()
        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        page.reload()
        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        run_jobs(archive)
        expect(page.get_by_text("120 slides of 120 patients")).to_be_visible()
        expect(page.get_by_text("% of 120 slides got their own diagnosis by Single")).to_be_visible()
        expect(page.get_by_role("cell", name="<i>D0", exact=True)).to_be_visible()

        with page.expect_popup() as opened:
            page.get_by_role("link", name="Open the full report").click()
        expect(opened.value.get_by_role("heading", name="Confusion matrix")).to_be_visible()
        expect(opened.value.locator("table").first).to_have_css("border-collapse", "collapse")
