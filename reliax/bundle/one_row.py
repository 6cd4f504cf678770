from reliax.bundle.fields import Fields

encode_one = Fields.encode_one
