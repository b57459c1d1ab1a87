"""What every kind of task shares: the job, its folder, its record and resuming."""
