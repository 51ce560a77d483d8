"""The state directory, the journal, holds, and the guard around the cluster store."""
