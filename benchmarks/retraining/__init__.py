"""Whether reported scores hold on what comes next, and whether the gate gives the right verdicts."""
