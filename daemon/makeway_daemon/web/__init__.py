"""What `daemon.http` serves: the dashboard, /metrics and /healthz. Imported only when that key is set."""
