"""Load testing: sending calls, summing them up, and plotting that."""
