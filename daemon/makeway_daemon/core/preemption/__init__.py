"""Making room: who may be taken, which nodes could work, the cheapest set, and the plan."""
