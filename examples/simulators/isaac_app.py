"""Starts Isaac Sim for Isaac Lab before release 3. Checked against its source, and not run."""


def start():
    from isaaclab.app import AppLauncher

    launcher = AppLauncher(headless=True)  # add enable_cameras=True for cameras and videos
    import isaaclab_tasks  # noqa: F401  (registers the tasks, and needs the app)

    return launcher
