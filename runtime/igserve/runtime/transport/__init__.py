"""How calls reach a service: gRPC in front, with its keys, logs and metrics; and Ray Serve behind it, if asked for."""
