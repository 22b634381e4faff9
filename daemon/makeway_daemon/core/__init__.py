"""The scheduler itself. Requests and the time go in; results, events and the next timer come out."""
