driver: sim-arm
options: {camera: false}
control_hz: 30
realtime: false
max_speed: 2.0
home: [0, 0, 0, null]
park_path: [[0, 0.2, 0.2, null]]
park_speed: 0.5
home_tolerance: 0.05
max_tracking_error: 0.3
max_chunk_age_s: 10
on_disconnect: hold
between_episodes: wait
