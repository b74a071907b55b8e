import pytest

from rollwright.results import locks


def test_commands_with_only_share_a_folder_and_keep_a_whole_command_out(tmp_path):
    with locks.claim(tmp_path, shared=True):
        with locks.claim(tmp_path, shared=True):
            pass
        with pytest.raises(locks.BusyError), locks.claim(tmp_path, patience_s=0):
            pass
    with locks.claim(tmp_path):
        assert locks.is_claimed(tmp_path)
    assert not locks.is_claimed(tmp_path)
    assert list(tmp_path.iterdir()) == []
