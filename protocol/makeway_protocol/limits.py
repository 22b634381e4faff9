"""The stated limits on input. Each is far above real use."""

MESSAGE_BYTES = 16 * 2**20
NAME_LENGTH = 253
TASKS_PER_JOB = 1_000
INSTANCES_PER_JOB = 1_000_000
LIST_LENGTH = 256  # constraints, tolerations, taints, labels or ports of one task or node
GANG_MINIMUM = 100_000
PREFERENCES = 16  # of one task
SELECTORS_PER_JOB = 4_096
DEPENDENCIES = 10_000
RESOURCE_NAMES = 256  # distinct in a partition
RESOURCES_PER_TABLE = 64
DEVICES_PER_NODE = 1_024
NODES = 1_000_000
QUEUE_DEPTH = 64
UNFINISHED_JOBS_PER_USER = 1_000_000
QUANTITY = 10**18
NODE_QUANTITY = 10**15  # also what one instance may ask for
DURATION = 100 * 365 * 86_400
PRIORITY = 2**31 - 1
RETRIES = 1_000
LAUNCH_BYTES = 2**20  # a command with its environment
