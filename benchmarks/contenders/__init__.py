"""One module for each library. Each function sets up a job and returns a `Task`."""
