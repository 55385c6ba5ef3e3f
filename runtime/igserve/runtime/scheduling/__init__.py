"""Which work runs when: admission, the scheduler, and the cost estimates that they go by."""
