from freshsweep.system.trial_files import HEAD_BYTES, TAIL_BYTES, TrialFiles


def test_a_long_log_keeps_both_ends_and_a_later_attempt_follows_it(tmp_path):
    files = TrialFiles(tmp_path, 3)
    for attempt, data in enumerate([b"first" + b"." * 2 * HEAD_BYTES + b"last", b"again"], 1):
        log = files.open_log(attempt)
        log.write(data)
        log.close()
    text = (tmp_path / "trials/3/log.txt").read_text()
    assert text.startswith("first") and text.endswith("last\n--- attempt 2 ---\nagain")
    assert "left out" in text and len(text) < HEAD_BYTES + TAIL_BYTES + 100


def test_an_old_folder_is_set_aside_whole(tmp_path):
    files = TrialFiles(tmp_path, 3)
    files.folder.mkdir(parents=True)
    (files.folder / "checkpoint").write_text("weights")
    files.set_aside()
    assert not files.folder.exists()
    assert [file.read_text() for file in tmp_path.glob("trials/3.old-*/checkpoint")] == ["weights"]
