import pytest

from rollwright.files import WriteError, write_json, write_whole
from tests.full_disk import room_for


def test_a_link_is_written_through_and_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_whole(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_whole(tmp_path / "file", "old")
    with pytest.raises(WriteError, match="file: File too large"), room_for(2):
        write_whole(tmp_path / "file", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_json_with_a_nan_is_never_written(tmp_path):
    with pytest.raises(ValueError, match="not JSON compliant"):
        write_json(tmp_path / "file", {"reward": float("nan")})
    assert not (tmp_path / "file").exists()
