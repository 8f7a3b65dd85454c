"""gRPC and TLS plumbing."""
