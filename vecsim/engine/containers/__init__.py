"""The containers of tasks. They hold indices into the pool, where 0 stands for no task."""
