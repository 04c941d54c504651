"""Device APIs: the backends `opencl` and `cuda`, for which the name `device` stands."""
