"""Takes checks from a queue, probes their targets on time and writes the results."""
