"""The backend-independent description of one kernel."""
