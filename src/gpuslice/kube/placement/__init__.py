"""Where a pod is placed: the scheduler's extender chooses its node and, with `gpuslice.placement`, its GPUs."""
