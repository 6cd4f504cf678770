"""What people read: pages, charts and spreadsheets."""
