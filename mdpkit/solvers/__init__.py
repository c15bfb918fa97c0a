"""The solvers. Each is a frozen dataclass of its options that returns a policy."""
