"""Read and write TensorBoard event files."""
