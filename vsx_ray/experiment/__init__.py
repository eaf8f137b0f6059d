"""A sweep as work to do: its data, its content identities, and its results. Loads neither Ray nor torch."""
