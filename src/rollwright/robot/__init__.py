"""A remote robot as an environment: the server, its console and the client."""
