"""The core of storage: connections, migrations and dialects. Features declare their own tables and views."""
