"""`docker compose up`: its file, its .env, and the programs of its services."""
