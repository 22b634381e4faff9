"""Every command, by the section of `makeway --help` that lists it: name -> ("module:attribute", summary).

A module is imported only when its command runs, so that client commands never load the daemon.
"""

SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Try it": {
        "demo": ("makeway.cli.demo:demo", "Watch a throwaway daemon place, preempt and explain."),
        "simulate": ("makeway_daemon.commands.simulate:command", "Run a scenario, or compare configs on it."),
        "export": ("makeway.cli.export:export", "Write the daemon's history as a scenario."),
    },
    "Work": {
        "run": ("makeway.cli.run:run", "Run a command on the cluster, and show its output."),
        "wait": ("makeway.cli.run:wait", "Wait for jobs to end, and exit with their status."),
        "logs": ("makeway.cli.run:logs", "Show or follow a command's output."),
        "ask": ("makeway.cli.ask:ask", "Ask for room for a job."),
        "release": ("makeway.cli.changes:release", "Give a job's allocations back."),
        "cancel": ("makeway.cli.changes:cancel", "Cancel jobs."),
        "priority": ("makeway.cli.changes:priority", "Change a job's priority."),
    },
    "Look": {
        "why": ("makeway.cli.why:why", "Say why a job waits, or who preempted it."),
        "status": ("makeway.cli.overview:status", "Sum up the daemon and its partitions."),
        "jobs": ("makeway.cli.jobs:jobs", "List jobs, or show one."),
        "queues": ("makeway.cli.overview:queues", "Show the queue tree with usage and limits."),
        "usage": ("makeway.cli.overview:usage", "Show resource-hours by queue and user."),
        "dashboard": ("makeway.cli.dashboard:dashboard", "Print a link that signs you in to the dashboard."),
        "tail": ("makeway.cli.tail:tail", "Follow or replay events."),
    },
    "Operate": {
        "serve": ("makeway_daemon.commands.serve:command", "Run the daemon."),
        "agent": ("makeway.cli.agent:agent", "Offer this machine as a node, and run its commands."),
        "nodes": ("makeway.cli.nodes:nodes", "List, add, drain and remove nodes."),
        "check-config": ("makeway_daemon.commands.check_config:command", "Check a config file."),
        "reload": ("makeway.cli.changes:reload", "Make the daemon read its config again."),
        "token": ("makeway_daemon.commands.token:command", "Create, list and revoke tokens."),
        "backup": ("makeway_daemon.commands.backup:command", "Copy the daemon's state while it runs."),
        "move-store": ("makeway_daemon.commands.move_store:command", "Move the daemon's state to etcd, or back."),
        "completion": ("makeway.cli.completion:completion", "Print the script for shell completion."),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
