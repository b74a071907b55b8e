import numpy as np

from tests.robot.rig import SIMULATOR


def test_a_shared_scene_is_that_of_the_last_try_at_its_first_episode(rig):
    slot = rig.serve(driver=SIMULATOR, realtime=False).slot(chunk=4)

    def kept_after(episode):
        slot.name_episode(0, episode)
        slot.set_scene("block-7")
        slot.reset(np.array([True]))
        (file,) = (rig.folder / "state/rollwright/scenes").iterdir()
        return file.stat().st_ino

    voided, again, rival = map(kept_after, ["7.0", "7.0", "7.1"])
    assert voided != again == rival
