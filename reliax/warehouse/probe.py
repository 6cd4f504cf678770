from reliax.warehouse.database import probe_warehouse, stored_schema

__all__ = ["probe_warehouse", "stored_schema"]
