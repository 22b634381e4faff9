"""The process that runs one partition: its scheduler and its journal, in one thread, with no event loop."""
