from reliax.warehouse.bulk import hash_joins, index_lookups

__all__ = ["hash_joins", "index_lookups"]
