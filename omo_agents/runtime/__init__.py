"""The round loop, the executors that run learners, batches, Ray and stored results."""
