import stat

from farm.atomic import write_files


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    private, new, usual = (tmp_path / name for name in ("scan.png", "new.png", "usual"))
    private.touch(0o600), usual.touch()
    write_files({private: b"1", new: b"2"})
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (b"1", 0o600)
    assert new.stat().st_mode == usual.stat().st_mode
