"""Child processes, under hard limits, for scoring that could hang or do harm."""
