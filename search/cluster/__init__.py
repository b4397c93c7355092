"""Takes a space to a cluster that shares no disk with this machine, and brings its run back."""
