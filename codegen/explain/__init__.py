"""What the generator did for an op, and why: the facts behind `explain` and `report`."""
