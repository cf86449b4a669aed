"""`chronoforge check`: a short rehearsal that says where a job would fail."""
