from playwright.sync_api import expect

from parfocal.access.keys import create_key
from tests.support.archives import client_for, run_jobs
from tests.support.browser import browser_page, serving
from tests.support.encoders import tiny_recipe
from tests.training.generated import PATCH_PX, index, trained, write_slides


def test_the_slide_page_shows_predictions_and_their_evidence(open_archive, tmp_path):
    write_slides(tmp_path / "slides", per_class=5)
    archive = open_archive(recipe=tiny_recipe(tmp_path, patch_px=PATCH_PX, budget={20: 32}), archive_roots=[tmp_path])
    slides, client = index(archive, sorted(tmp_path.glob("slides/* mass.svs"))), client_for(archive)
    classifiers = [trained(archive, client, kind=kind, repeats=1)["classifier_id"] for kind in ("barcode", "mil")]
    for classifier_id in classifiers:
        client.post(f"/classifiers/{classifier_id}/activate")
    slide = next(
        each for each in slides if client.get(f"/slides/{each.id}/predictions").json()["items"][0]["trained_on"]
    )
    with archive.write() as session:
        key = create_key(session, "a pathologist", "viewer")

    with serving(archive) as url, browser_page(url, key) as page:
        page.goto(f"/slides/{slide.id}")
        attention, clusters = (page.get_by_role("region", name=name) for name in ("Attention", "Cluster"))
        expect(attention).to_contain_text("Waiting for a worker")
        run_jobs(archive)
        expect(attention.locator(".likelihoods > *").first).to_have_text(slide.diagnosis)
        expect(attention).to_contain_text("trained on this slide")

        heat_map = page.locator("rect[fill^=hsl]")
        expect(heat_map).to_have_count(32)
        expect(heat_map.first).to_be_hidden()
        attention.get_by_text("Where it looked").click()
        expect(heat_map.first).to_be_visible()
        clusters.get_by_text("Most telling clusters").click()
        example = clusters.locator("img").first
        example.scroll_into_view_if_needed()
        expect(example).not_to_have_js_property("naturalWidth", 0)
        example.click()
