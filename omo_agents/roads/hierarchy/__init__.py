"""The contraction hierarchy, with its shortest-path and logit-loading kernels."""
