"""What every layer uses: kernels, threads, progress, atomic writes and the declared stored types."""
