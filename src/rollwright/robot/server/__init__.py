"""`rollwright serve`: the gRPC service, the control loop, and what the server keeps on disk.

Its threads: the control thread ticks the machine and commands the driver; the camera and teleop threads call
what may hang; gRPC's check requests and encode replies; and the main thread takes signals and supervises.
"""
