"""PostgreSQL: many writers at once, on many machines, all going by the server's clock."""
