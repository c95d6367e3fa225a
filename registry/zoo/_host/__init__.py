"""Finding plugins, and running their code in workers."""
