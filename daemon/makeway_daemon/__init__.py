"""The scheduler, its journal and the service around them."""
