"""The `ratchet-trt` and `ratchet-trt-bench` commands."""
