"""LeRobot's policies: playing their folders, and fine-tuning SmolVLA's action expert."""
