"""The networks that Rollwright trains, and their action distributions."""
