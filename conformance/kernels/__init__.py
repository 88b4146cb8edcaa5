"""What `distcheck kernels` and `distcheck bench` run, each part in a child process."""
