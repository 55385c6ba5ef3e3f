"""The server's side: bundles, inputs, the model, attribution, scheduling and transports."""
