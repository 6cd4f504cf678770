from reliax.methods.neighbours import nearest_rows as nearest_rows
