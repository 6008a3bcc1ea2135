from threading import Event, Thread

from parfocal_workers import right_of_way


def test_bulk_work_waits_for_a_query_but_not_for_ever(open_archive, monkeypatch):
    settings, went_on = open_archive().settings, Event()
    give_way = right_of_way.GiveWay(settings)
    give_way()
    monkeypatch.setattr(right_of_way, "_LONGEST_PAUSE_SECONDS", 600)
    with right_of_way.right_of_way(settings):
        Thread(target=lambda: (give_way(), went_on.set()), daemon=True).start()
        assert not went_on.wait(0.2)
        monkeypatch.setattr(right_of_way, "_LONGEST_PAUSE_SECONDS", 0.05)
        right_of_way.GiveWay(settings)()
    assert went_on.wait(60)
