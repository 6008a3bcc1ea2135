import subprocess
import sys
from contextlib import closing

import psycopg2
import pytest
from fastapi.testclient import TestClient

from parfocal.access.sessions import sign_in_link
from parfocal.api.app import create_app
from parfocal.errors import Unavailable
from parfocal.slides.synthetic import write_synthetic_slide
from tests.support.archives import add_bags, client_for, features_near


def test_it_is_closed_without_a_key(archive):
    client = TestClient(create_app(archive))
    for headers in ({}, {"Authorization": "Bearer pf_wrong"}, {"Authorization": "Bearer wrong"}):
        for path in ("/api/v1/slides", "/openapi.json"):
            reply = client.get(path, headers=headers)
            assert (reply.status_code, reply.headers["Content-Type"]) == (401, "application/problem+json")
    assert client.get("/healthz").status_code == 200


def test_a_sign_in_link_works_once_and_its_session_needs_the_csrf_header(archive):
    slide = add_bags(archive, "one", features_near(1, 1))
    with archive.write() as session:
        token = sign_in_link(session, "").partition("#token=")[2]
    browser = TestClient(create_app(archive))
    csrf = browser.post("/sign-in", json={"token": token}).json()["csrf_token"]
    assert browser.post("/sign-in", json={"token": token}).json()["code"] == "link_expired"
    assert browser.delete(f"/api/v1/slides/{slide}").json()["code"] == "csrf"
    assert browser.delete(f"/api/v1/slides/{slide}", headers={"X-CSRF-Token": csrf}).status_code == 204


def test_references_stay_under_the_archive_roots(open_archive, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    inside = write_synthetic_slide(root / "inside.svs", 1, size_px=512)
    outside = write_synthetic_slide(tmp_path / "root-outside.svs", 2, size_px=512)
    (root / "link.svs").symlink_to(outside)
    client = client_for(open_archive(archive_roots=[root]), "integration")

    for path in (outside, root / "link.svs", root / ".." / outside.name, f"../{outside.name}", tmp_path / "absent.svs"):
        assert client.post("/slides", json={"path": str(path)}).json()["code"] == "path_not_allowed"
    assert client.post("/slides", json={"path": "absent.svs"}).json()["code"] == "file_not_found"
    first, again = (client.post("/slides", json={"path": path}).json() for path in (str(inside), "inside.svs"))
    assert (first["slide"]["id"], first["job"]["id"]) == (again["slide"]["id"], again["job"]["id"])


@pytest.mark.parametrize("filename", ["../../a.svs", "C:\\scans\\a.svs"])
def test_an_uploads_name_is_never_a_path(open_archive, tmp_path, filename):
    archive = open_archive()
    content = write_synthetic_slide(tmp_path / "source.svs", 1, size_px=512).read_bytes()
    slide = client_for(archive).post("/slides", files={"file": (filename, content)}, data={"mpp": ""}).json()["slide"]
    assert slide["name"] == "a.svs"
    assert (archive.settings.uploads / slide["id"] / "a.svs").read_bytes() == content


def test_lists_are_paged_and_edits_touch_only_what_they_name(archive):
    ids = [add_bags(archive, str(number), features_near(1, number), site="Skin", stain="H&E") for number in range(5)]
    client, seen, paging = client_for(archive), [], {"limit": 2}
    while paging.get("cursor", True):
        page = client.get("/slides", params=paging).json()
        seen += [slide["id"] for slide in page["items"]]
        paging["cursor"] = page["next_cursor"]
    assert seen == ids[::-1]

    edited = client.patch(f"/slides/{ids[0]}", json={"patient": " 007 ", "stain": None}).json()
    assert (edited["patient"], edited["site"], edited["stain"]) == ("007", "Skin", None)
    assert client.patch(f"/slides/{ids[0]}", json={"birth_date": "1970"}).json()["code"] == "invalid_request"


def test_json_sent_as_a_form_is_told_which_header_it_lacks(open_archive):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = client_for(open_archive()).post("/search", content='{"slide_id": "a"}', headers=form)
    assert (reply.status_code, "Content-Type: application/json" in reply.json()["detail"]) == (422, True)


def test_a_role_that_may_not_make_tables_is_told_the_remedy(open_archive, postgres):
    url = postgres.new_database()
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute("CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(Unavailable, match="ALTER DATABASE"):
        open_archive(database_url=url.replace("parfocal@", "guest@"))


def test_serving_never_loads_torch(open_archive):
    archive = open_archive()
    slide, _ = (add_bags(archive, str(number), features_near(1, number)) for number in range(2))
    script = f"""
import sys
import parfocal.cli.main, parfocal.cli.startup
from parfocal.archive.handle import Archive
from parfocal.settings import Settings
from tests.support.archives import client_for
client = client_for(Archive(Settings(home={str(archive.settings.home)!r})))
client.get("http://testserver/openapi.json").raise_for_status()
for method in ("single", "multi"):
    assert client.post("/search", json={{"slide_id": {slide!r}, "method": method}}).json()["hits"]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
