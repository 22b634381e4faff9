"""What clients and the daemon share: requests, events, errors and values. No I/O."""
