"""The Chronos-2 network on packed tokens, in plain torch."""
