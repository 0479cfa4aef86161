"""Array types, errors, files, random streams, threads and timing, for all other packages."""
