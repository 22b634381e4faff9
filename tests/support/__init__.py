"""What tests of every part share: a real daemon, and a bare client for its socket."""
