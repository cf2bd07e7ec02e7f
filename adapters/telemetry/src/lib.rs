//! SAR's traces over OTLP and its Prometheus metrics.
