"""`make bench`: igserve through gRPC, in turns with its peers, on the same inputs and threads of a CPU."""
