"""`rollwright serve`: the gRPC service, the control loop, and what the server keeps on disk."""
