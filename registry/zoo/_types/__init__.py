"""What the API returns, and what plugins implement."""
