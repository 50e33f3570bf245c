"""The simulated card's memory: what torch's allocator would hold of it, and what lies outside torch."""
