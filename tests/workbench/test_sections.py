"""Real sections and the real default encoder. C2 and C6 are cut from one tumour; B4 is another patient's."""

import json

import numpy as np
import pytest
from PIL import Image

from parfocal.slides.synthetic import write_svs
from tests.support.archives import client_for, run_jobs
from tests.support.workbench import working

MPP = 0.69
TUMOUR = {"x": 6100, "y": 5000, "width": 900, "height": 900}
BUDGET = {20: 16, 10: 12, 5: 8}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_tumour_finds_its_other_section_and_a_crop_finds_its_patch(open_archive, test_data, tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps({"encoder": "dinov2-small", "sampling": {"budget": BUDGET}}))
    archive = open_archive(
        recipe=str(tmp_path / "recipe.json"), archive_roots=[tmp_path, test_data], interactive_seconds=300
    )
    client = client_for(archive)
    paths = {"skin": test_data / "formats/CMU-1-Small-Region.svs"}
    for name in ("B4", "C2", "C6"):
        paths[name] = tmp_path / f"{name}.svs"
        write_svs(paths[name], np.asarray(Image.open(test_data / f"sections/her2st-{name}.jpg")), MPP)
    added = {name: client.post("/slides", json={"path": str(path)}).json() for name, path in paths.items()}
    ids = {name: accepted["slide"]["id"] for name, accepted in added.items()}
    run_jobs(archive)

    patch = client.get(f"/slides/{ids['B4']}/patches").json()["items"][7]
    spot = {"x": patch["x"], "y": patch["y"], "width": patch["size"], "height": patch["size"]}
    picture = client.get(f"/slides/{ids['B4']}/picture", params={**spot, "size": patch["size"]}).content
    with working(archive, "interactive"):
        by_region = client.post("/search", json={"slide_id": ids["C2"], "region": TUMOUR, "exclude": "slide"}).json()
        by_image = client.post("/search/image", files={"file": picture}, data={"magnification": 10 / MPP}).json()
    assert [hit["slide"]["id"] for hit in by_region["hits"]] == [ids["C6"], ids["B4"], ids["skin"]]
    assert (by_image["hits"][0]["slide"]["id"], by_image["hits"][0]["region"]) == (ids["B4"], spot)
