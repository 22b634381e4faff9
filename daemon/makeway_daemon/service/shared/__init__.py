"""Several daemons on one etcd store. Each follows every partition, and leads its share of them."""
