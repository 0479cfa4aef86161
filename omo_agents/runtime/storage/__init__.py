"""Run directories: their manifests, checkpoints and fingerprints, and the format 1 migration."""
