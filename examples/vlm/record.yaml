# Record sim-arm doing its task, with a progress reward from the camera, and keep what the scorer saw.
name: record
runs:
  reach:
    env:
      target: rollwright.robot:SimArmEnv
      kwargs: {image_size: [192, 256]}
    task: move the red tip to the green ball
    policy: {type: callable, target: "scripted:Reach"}
    reward: {type: progress, camera: image, scorer: "pixels:score", save: true}
    evaluate: {episodes: 3}
    video: {camera: image}
