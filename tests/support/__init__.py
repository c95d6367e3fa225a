"""What tests share: seeded models, a Hub on loopback, the command line."""
